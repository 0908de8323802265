//! What replacing a file keeps, and what it leaves behind.

use std::fs;
use std::io::Write;
use std::path::Path;

use tempfile::TempDir;

use super::{Staged, sweep};

fn staged(path: &Path, text: &str) -> Staged {
    let mut file = Staged::begin(path).unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

/// Does what a killed process does: it closes the temporary file, and leaves it.
fn interrupt(path: &Path) {
    staged(path, "half of a long text").file.keep().unwrap();
}

fn entries(folder: &TempDir) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[test]
fn a_file_changes_in_one_step_or_not_at_all() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("n".repeat(255));
    staged(&path, "old").create().unwrap();
    drop(staged(&path, "dropped"));
    staged(&path, "second").create().unwrap_err();
    let new = staged(&path, "new");
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
    new.replace().unwrap();
    assert_eq!((&*fs::read_to_string(&path).unwrap(), entries(&folder)), ("new", 1));
    assert!(Staged::begin(folder.path()).is_err());
    assert!(Staged::begin(&folder.path().join("absent/")).is_err());
}

#[test]
fn the_next_writer_removes_what_an_interrupted_one_left() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("file");
    interrupt(&path);
    assert_eq!(entries(&folder), 1);
    staged(&path, "whole").replace().unwrap();
    assert_eq!((&*fs::read_to_string(&path).unwrap(), entries(&folder)), ("whole", 1));
}

#[test]
fn a_sweep_spares_running_writers_and_foreign_files() {
    let folder = TempDir::new().unwrap();
    interrupt(&folder.path().join("abandoned"));
    fs::write(folder.path().join(".kernelgen-notes.tmp"), "mine").unwrap();
    let running = staged(&folder.path().join("running"), "whole");
    assert_eq!(entries(&folder), 3);
    sweep(folder.path());
    running.replace().unwrap();
    assert!(folder.path().join(".kernelgen-notes.tmp").exists());
    assert_eq!(entries(&folder), 2);
}

#[test]
fn writers_of_one_file_take_turns() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("count");
    fs::write(&path, "0").unwrap();
    let increment = || {
        sweep(folder.path());
        let mut file = Staged::begin(&path).unwrap();
        let count: u32 = fs::read_to_string(&path).unwrap().parse().unwrap();
        write!(file, "{}", count + 1).unwrap();
        file.replace().unwrap();
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..50).for_each(|_| increment()));
        }
    });
    assert_eq!((&*fs::read_to_string(&path).unwrap(), entries(&folder)), ("200", 1));
}

#[cfg(unix)]
#[test]
fn links_the_mode_and_the_owner_stay() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

    let folder = TempDir::new().unwrap();
    let [path, link, circle] = ["file", "link", "circle"].map(|name| folder.path().join(name));
    symlink("circle", &circle).unwrap();
    assert!(Staged::begin(&circle).is_err());
    symlink("file", &link).unwrap();
    staged(&link, "first").replace().unwrap();
    if fs::metadata(&path).unwrap().uid() == 0 {
        chown(&path, Some(1234), Some(5678)).unwrap();
    }
    let access = || fs::metadata(&path).map(|it| (it.mode(), it.uid(), it.gid())).unwrap();
    for mode in [0o600, 0o664, 0o444] {
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        let (before, new) = (access(), staged(&link, &mode.to_string()));
        assert_eq!(new.file.as_file().metadata().unwrap().mode() & 0o077, 0);
        new.replace().unwrap();
        assert_eq!((access(), fs::read_to_string(&path).unwrap()), (before, mode.to_string()));
    }
    assert!(link.is_symlink());
}
