//! Settings, loaded as the binary loads them.
//! These helpers write the file and hand over the variables.

mod errors;
mod pattern;
mod reference;
mod secrets;
mod sources;
mod url;

use std::io::Write;

use anyhow::Result;
use tempfile::NamedTempFile;

use super::{Config, Flags};

fn file_holding(content: &str) -> NamedTempFile {
    let mut file = NamedTempFile::with_suffix(".conf").unwrap();
    file.write_all(content.as_bytes()).unwrap();
    file
}

fn load_with(text: &str, env: &[(&str, &str)], flags: Flags) -> Result<Config> {
    let file = file_holding(text);
    let env = env.iter().map(|&(name, value)| (name.into(), value.into()));
    Config::load(&Flags { config: Some(file.path().into()), ..flags }, env)
}

#[track_caller]
fn load(text: &str, env: &[(&str, &str)]) -> Config {
    load_with(text, env, Flags::default()).unwrap()
}

#[track_caller]
fn refusal(text: &str, env: &[(&str, &str)]) -> String {
    format!("{:#}", load_with(text, env, Flags::default()).expect_err(text))
}

#[track_caller]
fn assert_is_default(config: &Config) {
    assert_eq!(format!("{config:#?}"), format!("{:#?}", Config::default()));
}
