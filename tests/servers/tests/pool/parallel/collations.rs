//! Keys, filters and extremes under the collations that the server lists. The usual size takes a
//! sample of them, and of the binary and NO PAD ones.

use anyhow::{Context, Result, ensure};
use sluice_clients::Client;
use sluice_harness::{Server, ServerKind};

use super::fixture::{counter, eager, sized, with_functions};

/// Characters below the space, cases, accents, expansions, contractions, and some that are ignored.
const LETTERS: [&str; 14] = [
    "", "\t", " ", "\u{1}", "a", "A", "ä", "c", "h", "ch", "ß", "ss", "-", "я",
];

pub fn every_collation_gives_the_plain_answers(kind: ServerKind) -> Result<()> {
    with_functions(eager(kind), |server, client| {
        create_words(client)?;
        client.execute("SET thread_pool_parallel_read_threads = 2")?;
        let collations = chosen(server)?;
        let mut wrong = Vec::new();
        for (charset, collation) in &collations {
            wrong.extend(mistakes(client, charset, collation).context(collation.clone())?);
        }
        ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
        let split = counter(server, "parallel")?;
        println!("{kind}: {} collations, {split} split", collations.len());
        assert_eq!(counter(server, "restarted")?, 0);
        ensure!(split > 0, "no call was split");
        Ok(())
    })
}

fn chosen(server: &Server) -> Result<Vec<(String, String)>> {
    let name = match server.kind() {
        ServerKind::MariaDb1011 | ServerKind::MariaDb118 => "full_collation_name",
        _ => "collation_name",
    };
    let all: Vec<(String, String)> = server.rows(&format!(
        "SELECT character_set_name, {name} \
         FROM information_schema.collation_character_set_applicability ORDER BY 2"
    ))?;
    let step = sized(all.len() / 8, 1);
    let is_chosen = |place: usize, name: &str| {
        place.is_multiple_of(step) || (name.starts_with("utf8mb4") && name.ends_with("_bin"))
    };
    let all = all.into_iter().enumerate();
    let chosen = all.filter(|(place, (_, name))| is_chosen(*place, name));
    Ok(chosen.map(|(_, it)| it).collect())
}

fn create_words(client: &mut Client) -> Result<()> {
    client.execute("CREATE TABLE words (word VARCHAR(8) CHARSET utf8mb4, n INT)")?;
    let words = LETTERS.map(|first| LETTERS.map(|second| format!("{first}{second}")));
    let rows = (words.as_flattened().iter().zip(1..))
        .map(|(word, n): (_, u32)| format!("('{word}', {})", n * n));
    let rows = Vec::from_iter(rows).join(",");
    client.execute(&format!("INSERT INTO words VALUES {rows}"))
}

fn mistakes(client: &mut Client, charset: &str, collation: &str) -> Result<Vec<String>> {
    let mut wrong = Vec::new();
    for key in ["CHAR", "VARCHAR"] {
        let text = format!("CHARSET {charset} COLLATE `{collation}`");
        client.execute(&format!(
            "CREATE TABLE t (k {key}(8) {text} PRIMARY KEY, v {key}(8) {text}, n INT) \
             STATS_PERSISTENT=0"
        ))?;
        client.execute("INSERT IGNORE INTO t SELECT word, REVERSE(word), n FROM words")?;
        for (call, plain) in [
            ("parallel_sum('test.t', 'n')", "SUM(n) FROM t"),
            (
                "parallel_max('test.t', 'v', 'v', '<', 'h')",
                "MAX(v) FROM t WHERE v < 'h'",
            ),
            (
                "parallel_sum('test.t', 'n', 'k', '>', 'a')",
                "SUM(n) FROM t WHERE k > 'a'",
            ),
        ] {
            let ours = client.rows(&format!("SELECT {call}"))?;
            let expected = client.rows(&format!("SELECT {plain}"))?;
            if ours != expected {
                wrong.push(format!(
                    "{key} {collation}: {call} gave {ours:?}, not {expected:?}"
                ));
            }
        }
        client.execute("DROP TABLE t")?;
    }
    Ok(wrong)
}
