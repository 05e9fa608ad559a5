//! Kills clients' statements, connections and logins, from a connection on the normal port.

use anyhow::{Result, ensure};
use fastrand::Rng;
use sluice_clients::{Client, Unfinished};

use super::round::{Round, lock};

const UNKNOWN_THREAD: u16 = 1094;

pub fn act(round: &Round<'_>, random: &mut Rng) -> Result<()> {
    let mut client = Client::connect(&round.endpoint)?;
    while round.amid_next_beat(random) {
        if random.u32(..10) == 0 {
            let mut login = Unfinished::silent(&round.endpoint)?;
            if kill(&mut client, "KILL CONNECTION", login.read_greeting()?)? {
                round.tally.add("KILL of a login");
            }
            client = Client::connect(&round.endpoint)?;
        }
        let Some(victim) = random.choice(lock(&round.targets).iter().copied()) else {
            continue;
        };
        lock(&round.victims).insert(victim);
        let statement = ["KILL QUERY", "KILL CONNECTION"][random.usize(..2)];
        if kill(&mut client, statement, victim)? {
            round.tally.add(statement);
        }
    }
    client.quit()
}

/// False if the server does not list the victim.
fn kill(client: &mut Client, statement: &str, victim: u32) -> Result<bool> {
    let reply = client.query(&format!("{statement} {victim}"))?;
    let code = reply.error_code();
    ensure!(
        matches!(code, None | Some(UNKNOWN_THREAD)),
        "{statement} gave {reply:?}"
    );
    Ok(code.is_none())
}
