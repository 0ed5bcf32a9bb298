//! The Dockerfile builds from the few files that `.dockerignore` lets through.

use std::process::Command;

#[test]
fn the_manifest_loads_in_the_build_context() {
    let (context, mut copy) = (tempfile::tempdir().unwrap(), Command::new("cp"));
    let names = include_str!("../../.dockerignore").lines().filter_map(|line| line.strip_prefix('!'));
    copy.arg("-R").args(names).arg(context.path()).current_dir(env!("CARGO_MANIFEST_DIR"));
    assert!(copy.status().unwrap().success());
    // Only a build checks that the declared targets have their files, and this one stops right after that.
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.args(["build", "--frozen", "--bin", "absent"]).current_dir(&context).output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(error.contains("no bin target named `absent`"), "{error}");
}
