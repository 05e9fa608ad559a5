//! Galera's state transfer between two nodes on one machine, with `wsrep_sst_method=copy`. The
//! stock methods need other programs and open a port. The server reads our standard output.

use std::{env, fs, io, path::Path, path::PathBuf, thread, time::Duration};

/// Each node's own, or written while the donor's tables are flushed.
const NOT_COPIED: [&str; 4] = ["galera.cache", "grastate.dat", "gvwstate.dat", FLUSHED];
const FLUSHED: &str = "tables_flushed";
const COPIED: &str = "state_copied";

fn option(name: &str) -> String {
    let value = env::args().skip_while(|argument| argument != name).nth(1);
    value.unwrap_or_else(|| panic!("no {name}"))
}

/// The cluster position that the file gives. It fails once the scratch directory has gone.
fn wait_for_position(dir: &Path, file: &str) -> io::Result<String> {
    loop {
        fs::metadata(dir)?;
        match fs::read_to_string(dir.join(file)) {
            Ok(text) if text.ends_with('\n') => return Ok(text),
            _ => thread::sleep(Duration::from_millis(20)),
        }
    }
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let name = entry.file_name();
        if entry.file_type()?.is_dir() {
            copy(&entry.path(), &to.join(name))?;
        } else if !NOT_COPIED.iter().any(|it| name == *it) {
            match fs::copy(entry.path(), to.join(name)) {
                // One of the donor's temporary files.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                copied => _ = copied?,
            }
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let own = PathBuf::from(option("--datadir"));
    if option("--role") == "joiner" {
        // The donor is given this as the address to send to.
        println!("ready {}", own.display());
        print!("{}", wait_for_position(&own, COPIED)?);
        return Ok(());
    }
    let joiner = PathBuf::from(option("--address"));
    println!("flush tables");
    let position = wait_for_position(&own, FLUSHED)?;
    copy(&own, &joiner)?;
    println!("continue");
    fs::write(joiner.join(COPIED), &position)?;
    print!("done {position}");
    Ok(())
}
