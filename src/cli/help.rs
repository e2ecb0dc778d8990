//! Chooses the flags that each command's help lists, and adds its examples. Every command accepts every
//! global flag, so that a flag can come before the command, and a kOps command line runs unchanged.

use clap::{Arg, Command, CommandFactory};

use super::args::Cli;
use crate::program;

const EXIT_CODES: &str = "Exit codes: 0 done, 1 failed, 2 bad arguments or settings, 3 stopped with work\nleft, 4 another rollcage process is in control.";

// Each of these is a list of flags, separated by spaces.
const CLUSTER: &str = "kubeconfig context api-server config state-namespace state-dir output";
const CLOUD: &str =
    "name cloud region profile subscription resource-group arm-endpoint azure-login kops-spec";
const SCREEN: &str = "theme ascii no-mouse no-bell";
const SCOPE: &str = "instance-group instance-group-roles force kubernetes-version";
const DRIVING: &str = "reason take-over two-person interactive poll-interval read-only";
const DRAINING: &str = "keep-serving allow-downtime evict-unmanaged evict-jobs forecast drain-timeout validation-timeout validate-count validate-interval scale-up delete-pod";
const REPLACING: &str = "cloudonly max-surge max-unavailable surge-method strategy include-protected allow-managed evict-do-not-disrupt zero-budget fail-on-drain-error fail-on-validate-error post-drain-delay bastion-interval control-plane-interval node-interval soak skip-drain run-again any-type own-node";
const ROLLING: &str = "max-parallel-groups window node-estimate max-deferred eks-update handover undo-handover roll-back";
const FORECAST: &str = "max-surge max-unavailable max-parallel-groups surge-method strategy keep-serving allow-downtime evict-unmanaged evict-jobs evict-do-not-disrupt include-protected allow-managed eks-update handover undo-handover window node-estimate soak scale-up delete-pod skip-drain";

struct Page {
    /// The command's words after `rollcage`.
    command: &'static str,
    /// The global flags that `-h` lists.
    usual: &'static str,
    /// Those that only `--help` lists.
    others: &'static [&'static str],
    examples: &'static [&'static str],
}

#[rustfmt::skip]
const PAGES: &[Page] = &[
    Page { command: "", usual: "context read-only", others: &[CLUSTER, CLOUD, SCREEN, SCOPE, DRIVING, DRAINING, REPLACING, ROLLING], examples: &["--context prod"] },
    Page { command: "demo", usual: "theme", others: &["config output read-only", SCREEN, SCOPE, DRAINING, REPLACING, ROLLING, "interactive reason"], examples: &["demo --scenario bad-image"] },
    Page { command: "status", usual: "context instance-group output", others: &[CLUSTER, CLOUD, SCOPE, "cloudonly"], examples: &["status --exit-code -o json", "status --all-contexts"] },
    Page { command: "validate", usual: "context output", others: &[CLUSTER, CLOUD], examples: &["validate --wait 10m --count 3"] },
    Page { command: "check", usual: "context instance-group max-surge keep-serving output", others: &[CLUSTER, CLOUD, SCOPE, FORECAST], examples: &["check --instance-group nodes-a"] },
    Page { command: "roll", usual: "context instance-group max-surge reason keep-serving", others: &[CLUSTER, CLOUD, SCOPE, DRIVING, DRAINING, REPLACING, ROLLING], examples: &["roll --instance-group nodes-a", "roll --limit 2 --reason CHG-1234 --yes"] },
    Page { command: "drain", usual: "context reason keep-serving", others: &[CLUSTER, DRIVING, DRAINING, "force fail-on-drain-error fail-on-validate-error"], examples: &["drain worker-3 --keep-serving --yes"] },
    Page { command: "cordon", usual: "context reason", others: &[CLUSTER], examples: &["cordon --selector rack=a"] },
    Page { command: "uncordon", usual: "context reason", others: &[CLUSTER], examples: &["uncordon worker-3"] },
    Page { command: "replace", usual: "context reason keep-serving allow-downtime", others: &[CLUSTER, CLOUD, DRIVING, DRAINING, REPLACING], examples: &["replace worker-3 --reason INC-42 --yes"] },
    Page { command: "watch", usual: "context read-only output", others: &[CLUSTER, CLOUD, SCREEN, "poll-interval take-over"], examples: &["watch --context prod"] },
    Page { command: "pause", usual: "context reason", others: &[CLUSTER], examples: &["pause --reason INC-42"] },
    Page { command: "resume", usual: "context reason", others: &[CLUSTER], examples: &["resume --context prod"] },
    Page { command: "note", usual: "context", others: &[CLUSTER, CLOUD], examples: &["note \"Checkout latency is back to normal\""] },
    Page { command: "abort", usual: "context reason", others: &[CLUSTER, CLOUD, DRAINING, "cloudonly poll-interval skip-drain"], examples: &["abort --yes"] },
    Page { command: "delete", usual: "", others: &[], examples: &["delete instance worker-3"] },
    Page { command: "delete instance", usual: "context reason", others: &[CLUSTER, CLOUD, DRIVING, DRAINING, REPLACING], examples: &["delete instance worker-3 --surge=false --yes"] },
    Page { command: "delete group", usual: "context reason", others: &[CLUSTER, CLOUD, DRIVING, DRAINING, REPLACING], examples: &["delete group nodes-old --yes"] },
    Page { command: "plan", usual: "", others: &[], examples: &["plan show plan.yaml"] },
    Page { command: "plan show", usual: "context output", others: &[CLUSTER, CLOUD, "cloudonly"], examples: &["plan show plan.yaml"] },
    Page { command: "plan run", usual: "context reason two-person", others: &[CLUSTER, CLOUD, SCREEN, DRIVING, DRAINING, REPLACING, ROLLING], examples: &["plan run plan.yaml --steps Infra,Roll"] },
    Page { command: "plan reset", usual: "context", others: &[CLUSTER, "cloudonly take-over"], examples: &["plan reset plan.yaml Infra"] },
    Page { command: "plan mark-done", usual: "context", others: &[CLUSTER, "cloudonly take-over"], examples: &["plan mark-done plan.yaml Command"] },
    Page { command: "report", usual: "context output", others: &[CLUSTER, "name cloudonly"], examples: &["report --format html"] },
    Page { command: "replay", usual: "context theme", others: &[CLUSTER, SCREEN, "name cloudonly"], examples: &["replay journal.jsonl --speed 50"] },
    Page { command: "snapshot", usual: "context output", others: &[CLUSTER, CLOUD], examples: &["snapshot tonight.yaml"] },
    Page { command: "test-webhook", usual: "context config", others: &["kubeconfig name output"], examples: &["test-webhook --context prod"] },
    Page { command: "schema", usual: "", others: &[], examples: &["schema settings"] },
    Page { command: "completions", usual: "", others: &[], examples: &["completions zsh"] },
    Page { command: "man", usual: "", others: &[], examples: &["man --into man1"] },
];

/// The definition of the command line, with each command's help.
pub fn command() -> Command {
    let root = Cli::command().bin_name(program::name());
    let globals: Vec<_> = root.get_arguments().filter(|it| it.is_global_set()).cloned().collect();
    with_help(root, "", &globals)
}

fn with_help(command: Command, words: &str, globals: &[Arg]) -> Command {
    let command = command.mut_subcommands(|inner| {
        let words = format!("{words} {}", inner.get_name());
        // clap gives a command its parent's global flag only if it has none with that ID.
        with_help(inner.args(globals), words.trim(), globals)
    });
    let Some(page) = PAGES.iter().find(|page| page.command == words) else { return command };
    let listed = |flag: Arg| {
        let is_in = |list: &&str| list.split(' ').any(|name| Some(name) == flag.get_long());
        match (is_in(&page.usual), page.others.iter().any(is_in)) {
            _ if !flag.is_global_set() => flag,
            (true, _) => flag,
            (false, true) => flag.hide_short_help(true),
            (false, false) => flag.hide(true),
        }
    };
    let examples: String =
        page.examples.iter().map(|it| format!("\n  {} {it}", program::name())).collect();
    let exit_codes = if words.is_empty() { format!("\n\n{EXIT_CODES}") } else { String::new() };
    let heading = if page.examples.len() > 1 { "Examples:" } else { "Example:" };
    command.mut_args(listed).after_help(format!("{heading}{examples}{exit_codes}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pages_name_only_real_flags_and_their_examples_parse() {
        let root = Cli::command();
        for page in PAGES {
            for name in page.others.iter().chain([&page.usual]).flat_map(|it| it.split_whitespace())
            {
                assert!(root.get_arguments().any(|flag| flag.get_long() == Some(name)), "{name}");
            }
            for example in page.examples {
                let words = shlex::split(&format!("rollcage {example}")).unwrap();
                command().try_get_matches_from(words).unwrap();
            }
        }
    }
}
