//! A real tree of processes, read through this kernel's `/proc`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use orchestrate_machine::process::Tree;

/// A child takes a name that is awkward in `/proc/PID/stat` where it may, works a little, and then waits.
const SCRIPT: &str = r#"
    (printf 'a) b (c' > /proc/self/comm
     i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done
     sleep 60 & echo $!; wait) &
    wait"#;

#[test]
fn a_tree_finds_measures_and_kills_a_grandchild() {
    let mut shell = Command::new("sh");
    shell.args(["-c", SCRIPT]).stdout(Stdio::piped());
    let mut root = shell.spawn().unwrap();
    let mut lines = BufReader::new(root.stdout.take().unwrap()).lines();
    let grandchild: u32 = lines.next().unwrap().unwrap().parse().unwrap();

    let mut tree = Tree::new(root.id());
    tree.refresh();
    let (members, usage) = (tree.members().count(), tree.usage(f64::INFINITY));
    tree.kill();
    root.wait().unwrap();

    assert_eq!(members, 2);
    assert!(tree.includes(grandchild) && !tree.includes(std::process::id()));
    assert!(usage.cpu_seconds > 0.0 && usage.ram_mb > 0.0, "{usage:?}");
    assert!(lines.next().is_none(), "a descendant still writes");
}

#[test]
fn a_tree_with_no_root_yet_holds_no_process() {
    let mut tree = Tree::new(0);
    tree.refresh();
    assert_eq!(tree.members().count(), 0);
}
