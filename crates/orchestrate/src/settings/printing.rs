//! `--format` for the commands whose report is a table or JSON.

use clap::{Args, ValueEnum};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum PlainFormat {
    Table,
    Json,
}

#[derive(Clone, Copy, Debug, Args)]
pub struct Printing {
    /// What to print
    #[arg(long, value_name = "F", default_value = "table", ignore_case = true)]
    format: PlainFormat,
}

impl Printing {
    pub fn is_json(self) -> bool {
        self.format == PlainFormat::Json
    }
}
