//! The `schema` command. Each JSON Schema is generated from the types that read its file.

use clap::CommandFactory;
use schemars::{Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::json;

use super::{
    args::{Cli, FileKind},
    failure::CommandResult,
    output::emit,
    settings::Settings,
};
use crate::{plan::PlanFile, sim::Scenario};

pub fn print(kind: FileKind) -> CommandResult {
    // Draft 7 is the newest that editors support in full.
    let generator = SchemaSettings::draft07()
        .with_transform(RecursiveTransform(allow_numbers_in_lists))
        .into_generator();
    let schema = match kind {
        FileKind::Settings => with_help_of_flags(generator.into_root_schema_for::<Settings>()),
        FileKind::Plan => PlanFile::schema(generator),
        FileKind::Scenario => generator.into_root_schema_for::<Scenario>(),
    };
    emit(format!("{:#}\n", schema.as_value()).as_bytes())
}

/// rollcage reads the numbers of `run: [sleep, 5]` and `zones: [1, 2]` as text.
fn allow_numbers_in_lists(schema: &mut Schema) {
    if let Some(items) = schema.get_mut("items").filter(|it| **it == json!({"type": "string"})) {
        *items = json!({"type": ["string", "number"]});
    }
}

/// Describes each setting that has a flag with that flag's help.
fn with_help_of_flags(mut schema: Schema) -> Schema {
    let command = Cli::command();
    let keys = schema.get_mut("properties").and_then(|all| all.as_object_mut());
    for (key, property) in keys.into_iter().flatten() {
        let is_its = |flag: &&clap::Arg| {
            flag.get_long().is_some_and(|it| it.replace('-', "").eq_ignore_ascii_case(key))
        };
        if let Some(help) = command.get_arguments().find(is_its).and_then(|flag| flag.get_help()) {
            property["description"] = help.to_string().into();
        }
    }
    schema
}
