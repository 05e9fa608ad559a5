//! Holds what SQL can see of the plugin against a list. `SLUICE_BLESS=1` appends what is new.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File},
    io::Write,
    ops::RangeInclusive,
};

use anyhow::{Result, ensure};
use sluice_harness::{Server, ServerKind, process::allowed_cpus, workspace_root};

use super::fixture;

pub fn the_interface_only_grows(kind: ServerKind) -> Result<()> {
    let path = fixture(if kind.is_mariadb() {
        "mariadb.txt"
    } else {
        "mysql.txt"
    });
    let facts = observe(kind)?;
    let list = fs::read_to_string(&path)?;
    let promised = || list.lines().filter(|line| !line.starts_with('#'));

    let is_kept = |promise: &&str| facts.iter().any(|fact| keeps(fact, promise));
    let broken: Vec<_> = promised().filter(|promise| !is_kept(promise)).collect();
    ensure!(
        broken.is_empty(),
        "users rely on these:\n{}",
        broken.join("\n")
    );

    let new = facts
        .iter()
        .filter(|&fact| !promised().any(|promise| promise == fact));
    let new: String = new.map(|fact| format!("{fact}\n")).collect();
    if env::var_os("SLUICE_BLESS").is_some() {
        return Ok(File::options()
            .append(true)
            .open(path)?
            .write_all(new.as_bytes())?);
    }
    ensure!(
        new.is_empty(),
        "to promise these for good, run this test with SLUICE_BLESS=1:\n{new}"
    );
    Ok(())
}

/// A range may widen.
fn keeps(fact: &str, promise: &str) -> bool {
    fn range(line: &str) -> Option<(&str, RangeInclusive<u64>)> {
        let (variable, range) = line.split_once(" takes numbers ")?;
        let (min, max) = range.split_once(" to ")?;
        Some((variable, min.parse().ok()?..=max.parse().ok()?))
    }
    match (range(fact), range(promise)) {
        (Some((this, has)), Some((that, needs))) => {
            this == that && has.contains(needs.start()) && has.contains(needs.end())
        }
        _ => fact == promise,
    }
}

fn observe(kind: ServerKind) -> Result<Vec<String>> {
    // The default size is the number of CPUs.
    let server = Server::builder(kind)
        .pin_to_cpus(&allowed_cpus()?[..1])
        .start()?;
    let variables = || -> Result<BTreeSet<(String, String)>> {
        let rows = server.rows("SHOW GLOBAL VARIABLES LIKE 'thread\\_pool%'")?;
        Ok(rows.into_iter().collect())
    };
    let servers_own = variables()?;
    server.install_plugin()?;
    if kind.is_mariadb() {
        server.execute("INSTALL SONAME 'sluice.so'")?;
    }
    server.execute(&fs::read_to_string(
        workspace_root().join("sql/install_parallel_read.sql"),
    )?)?;

    let mut facts: Vec<String> = server.rows(
        "SELECT CONCAT('plugin ', plugin_name, ' in ', plugin_library) \
         FROM information_schema.plugins WHERE plugin_library LIKE 'sluice%'",
    )?;
    for (name, default) in variables()?.difference(&servers_own) {
        let traits = traits_of(&server, name, default)?;
        facts.extend(traits.iter().map(|it| format!("variable {name} {it}")));
    }
    let status: Vec<(String, String)> = server.rows("SHOW GLOBAL STATUS LIKE 'Thread%pool%'")?;
    facts.extend(status.iter().map(|(name, value)| {
        let kind = value.parse::<u64>().map_or("text", |_| "a number");
        format!("status {name} is {kind}")
    }));
    facts.extend(server.rows::<String>(
        "SELECT CONCAT('column ', table_schema, '.', table_name, '.', column_name, ' is ', \
           data_type, ' at ', ordinal_position) FROM information_schema.columns \
         WHERE table_name LIKE 'tp\\_%' OR table_name LIKE 'THREAD\\_POOL\\_%' \
         ORDER BY table_name, ordinal_position",
    )?);
    facts.extend(server.rows::<String>(
        "SELECT CONCAT('function ', name, ' returns ', ELT(ret + 1, 'string', 'real', 'integer')) \
         FROM mysql.func ORDER BY name",
    )?);
    let privileges: Vec<(String, String, String)> = server.rows("SHOW PRIVILEGES")?;
    let ours = privileges
        .iter()
        .filter(|(name, ..)| name.starts_with("TP_"));
    facts.extend(ours.map(|(name, ..)| format!("privilege {name}")));
    server.shutdown()?;
    Ok(facts)
}

/// Found by trying, since the families describe their variables differently, or not at all.
fn traits_of(server: &Server, name: &str, default: &str) -> Result<Vec<String>> {
    let after_setting = |value: u64| {
        server.set_global(name, value).ok()?;
        let shown =
            server.value::<(String, String)>(&format!("SHOW GLOBAL VARIABLES LIKE '{name}'"));
        shown.ok().map(|(_, value)| value)
    };
    let mut traits = vec![format!("is global, by default '{default}'")];
    if server.execute(&format!("SELECT @@SESSION.{name}")).is_ok() {
        traits.push("is also per session".into());
    }
    if let (Some(min), Some(max)) = (after_setting(0), after_setting(1 << 40)) {
        traits.push(format!("takes numbers {min} to {max}"));
    } else if server.set_global(name, "REPEAT('x', 1024)").is_ok() {
        traits.push("takes 1024 bytes of text".into());
    } else if default.is_empty() {
        traits.push("takes a list".into());
    } else {
        let choices =
            (0..).map_while(|index| Some(format!("takes {} or {index}", after_setting(index)?)));
        traits.extend(choices);
    }
    if server.set_global(name, "DEFAULT").is_ok() {
        traits.push("can be set at run time".into());
    }
    Ok(traits)
}
