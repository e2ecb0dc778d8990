//! Which Terraform and OpenTofu commands accept `-var-file`. This depends on the program and its
//! version.

use crate::fleet::Version;

const fn version(minor: u32, patch: u32) -> Version {
    Version { major: 1, minor, patch: Some(patch) }
}

/// The commands that need the variables, by program and minimum version, newest first. OpenTofu
/// uses variables in backends, module sources and state encryption, so most of its commands need
/// them. Both programs need ephemeral variables again to apply a saved Terraform plan.
const SINCE: [(&str, Version, &[&str]); 3] = [
    ("OpenTofu", version(11, 0), &["init", "plan", "show", "apply", "output"]),
    ("OpenTofu", version(8, 0), &["init", "plan", "show", "output"]),
    ("Terraform", version(10, 2), &["init", "plan", "apply"]),
];

/// `printed` is the output of the `version` command.
pub fn commands_that_take_them(printed: &str) -> &'static [&'static str] {
    let is_at_least = |program: &str, least: Version| {
        let mut found = printed.lines().filter_map(|line| line.strip_prefix(program)?.parse().ok());
        found.next().is_some_and(|found: Version| found >= least)
    };
    let newest = SINCE.iter().find(|(program, least, _)| is_at_least(program, *least));
    newest.map_or(&["plan"], |(_, _, commands)| commands)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_program_gets_an_option_that_it_refuses() {
        for (printed, commands) in [
            ("OpenTofu v1.11.5\non linux_amd64\n", "init plan show apply output"),
            ("OpenTofu v1.10.0-beta1\n", "init plan show output"),
            ("OpenTofu v1.7.3\n", "plan"),
            ("Terraform v1.14.3\non linux_amd64\n+ provider x v6.0.0\n", "init plan apply"),
            ("Terraform v1.5.7\n\nYour version of Terraform is out of date!\n", "plan"),
        ] {
            assert_eq!(commands_that_take_them(printed).join(" "), commands, "{printed}");
        }
    }
}
