//! Help, the reference, and pipes.

use std::{fs, path::Path};

use crate::support::{ROOT, Scratch};

#[test]
fn every_help_has_an_example_and_every_flag_is_in_the_manual() {
    let scratch = Scratch::new();
    let pages = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().flatten();
    let manual: String = pages.filter_map(|page| fs::read_to_string(page.path()).ok()).collect();
    let help = scratch.ok("--help").out;
    let listed =
        help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
        .collect();
    assert!(commands.len() > 10);
    for command in commands {
        let help = scratch.ok(&format!("{command} --help")).out;
        assert!(
            help.split_once("Example:")
                .is_some_and(|(_, example)| example.contains(&format!("sidewire {command}"))),
            "{command}"
        );
        for flag in help.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next())
        {
            assert!(
                manual.contains(&format!("--{flag}")),
                "{command} --{flag} is not in the manual"
            );
        }
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let outcome = Scratch::with_bundles()
        .shell("set -o pipefail; sidewire predict model train.csv --log warn | head -1")
        .ok();
    assert_eq!((outcome.lines().len(), &*outcome.log), (1, ""));
}
