//! The pool on every node of a replicated setup, under write load.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};
use sluice_clients::{Client, DumpFrom, Replication, Transport};
use sluice_harness::{
    Load, PATIENCE, Port, Server, ServerBuilder, ServerKind,
    fetch::debian::{self, Suite},
    galera_state_transfer, wait_until,
};
use sluice_server_tests::{Case, cases, mariadb, mysql};

use crate::support::{
    codes, create_counters, endpoint, expect_closed, expect_pooled, increment, one_group, pooled,
    pooled_client, pooled_client_over, pooled_clients, start_statement, sum_of_counters,
    wait_for_at_least, wait_for_session, wait_until_drained, with_server, with_traffic,
};

pub const CASES: &[Case] = cases![
    group_replication_takes_conflicting_writes if mysql,
    galera_aborts_idle_and_running_transactions if mariadb,
    a_replica_follows_asynchronously_and_then_semisynchronously,
    galera_is_refused_unless_the_server_expects_a_pool if mariadb,
    a_socket_closed_as_galera_does_ends_only_its_own_session if mariadb,
];

const NEXT_RELEASE: &str = "9.0.2";
const ROWS: usize = 4;
const WRITERS_PER_NODE: usize = 8;
const ROUNDS: u64 = 20;

fn wait_until_all_have(nodes: &[&Server], sum: u64) -> Result<()> {
    // The table is missing, or empty, until a node has come that far.
    let has_it = |node: &&Server| sum_of_counters_if_any(node) == Some(sum);
    wait_until(&format!("every node has {sum} increments"), || {
        Ok(nodes.iter().all(has_it))
    })
}

fn sum_of_counters_if_any(node: &Server) -> Option<u64> {
    node.value("SELECT SUM(n) FROM counters").ok()?
}

fn a_replica_follows_asynchronously_and_then_semisynchronously(kind: ServerKind) -> Result<()> {
    let replication = Replication {
        mariadb: kind.is_mariadb(),
    };
    let start =
        |options: Vec<_>| (options.into_iter().fold(pooled(kind), ServerBuilder::arg)).start();
    let primary = start(replication.primary_options())?;
    let replica = start(replication.replica_options())?;
    create_counters(&primary, ROWS)?;
    let mut operator = pooled_client(&primary)?;
    let mut reader = pooled_client(&replica)?;
    let writers = pooled_clients(&primary, WRITERS_PER_NODE)?;
    replication.follow(&endpoint(&primary), &mut reader, DumpFrom::Gtid)?;

    let write = |client: &mut Client, index| client.execute(&increment(index % ROWS));
    let acknowledged = || primary.status(&replication.semisync("yes_tx"));
    let commits = with_traffic(writers, write, |traffic| {
        traffic.wait_for_rounds(ROUNDS)?;
        wait_until("the replica has applied some", || {
            Ok(sum_of_counters_if_any(&replica) > Some(0))
        })?;
        assert_eq!(acknowledged()?, 0);

        reader.execute("STOP REPLICA")?;
        replication.require_acknowledgements(&mut operator)?;
        reader.execute("START REPLICA")?;
        replication.wait_for_semisync_replica(&mut operator, PATIENCE)?;
        traffic.wait_for_rounds(ROUNDS)
    })?;
    assert!(acknowledged()? >= ROUNDS);
    wait_until_all_have(&[&primary, &replica], commits)?;
    assert_eq!(reader.number("SELECT SUM(n) FROM counters")?, commits);
    replica.shutdown()?;
    primary.shutdown()
}

/// Has clients of both nodes update the same rows, until some have lost a conflict. Then each node
/// must hold exactly the commits that were acknowledged.
fn write_on_both(nodes: [&Server; 2], conflict_errors: &[u16]) -> Result<()> {
    let before = sum_of_counters(nodes[0])?;
    let mut writers = Vec::new();
    for node in nodes {
        ensure!(node.listens_on_loopback_only()?);
        writers.extend(Client::connect_many(&endpoint(node), WRITERS_PER_NODE)?);
        expect_pooled(node, || writers.last_mut().expect("some").ping())?;
    }
    let (commits, conflicts) = (AtomicU64::new(0), AtomicU64::new(0));
    let write = |client: &mut Client, index: usize| {
        let update = increment(fastrand::usize(..ROWS));
        let transaction = ["BEGIN", &update, "DO 0", "COMMIT"];
        let is_autocommit = index.is_multiple_of(4);
        for sql in &transaction[if is_autocommit { 1..2 } else { 0..4 }] {
            let reply = client.query(sql)?;
            if (reply.error_code()).is_some_and(|code| conflict_errors.contains(&code)) {
                conflicts.fetch_add(1, Relaxed);
                return client.execute("ROLLBACK");
            }
            reply.rows()?;
        }
        commits.fetch_add(1, Relaxed);
        Ok(())
    };
    with_traffic(writers, write, |traffic| {
        traffic.wait_for_rounds(ROUNDS)?;
        wait_until("there were commits and conflicts", || {
            traffic.wait_for_rounds(1)?;
            Ok(commits.load(Relaxed).min(conflicts.load(Relaxed)) >= ROUNDS)
        })
    })?;
    wait_until_all_have(&nodes, before + commits.into_inner())
}

/// The first of `ports` is for the cluster's messages, the second for state transfers.
pub fn galera_node(
    kind: ServerKind,
    ports: &[Port; 2],
    peer: Option<&Port>,
) -> Result<ServerBuilder> {
    let suite = match kind {
        ServerKind::MariaDb105 => Suite::Bullseye,
        ServerKind::MariaDb1011 => Suite::Bookworm,
        _ => Suite::Trixie,
    };
    let root = debian::root(&format!("{kind}-galera"), suite, &["galera-4"])?;
    let address = |port: &Port| format!("127.0.0.1:{}", port.number);
    let [own, transfers] = ports.each_ref().map(address);
    let options = format!(
        "gmcast.listen_addr=tcp://{own};ist.recv_addr={transfers};ist.recv_bind={transfers};\
         gcache.size=16M;evs.suspect_timeout=PT60S;evs.inactive_timeout=PT90S"
    );
    let transfer = galera_state_transfer()?.with_file_name("");
    let path = format!("{}:/usr/bin:/bin", transfer.display());
    let peer = peer.map(address).unwrap_or_default();
    let provider = root.join("usr/lib/galera/libgalera_smm.so");
    Ok(Server::builder(kind)
        .option("wsrep_on", "ON")
        .option("wsrep_provider", provider.display())
        .option("wsrep_provider_options", options)
        .option("wsrep_node_address", own)
        .option("wsrep_cluster_address", format!("gcomm://{peer}"))
        .option("wsrep_sst_method", "copy")
        .env("PATH", path)
        .option("binlog_format", "ROW")
        .option("innodb_autoinc_lock_mode", 2))
}

fn is_serving(node: &Server) -> Result<bool> {
    Ok(node.status_text("Threadpool_serving")?.as_deref() == Some("ON"))
}

pub fn galera_ports() -> Result<[Port; 2]> {
    Ok([Port::reserve()?, Port::reserve()?])
}

fn galera_aborts_idle_and_running_transactions(kind: ServerKind) -> Result<()> {
    let ports = [galera_ports()?, galera_ports()?];
    let start = |ports, peer| -> Result<Server> {
        let node = galera_node(kind, ports, peer)?;
        let node = node.vendor_pool().load(Load::NotLoaded).start()?;
        wait_until("the node has joined", || {
            Ok(
                node.status_text("wsrep_local_state_comment")?.as_deref() == Some("Synced")
                    && node.status_text("wsrep_ready")?.as_deref() == Some("ON"),
            )
        })?;
        Ok(node)
    };
    let first = start(&ports[0], None)?;
    // Not before: a node that has yet to join refuses INSTALL.
    let mut early = Client::connect(&endpoint(&first))?;
    first.install_plugin()?;
    // The second loads the plugin at start-up, from the table that it is sent with the rest.
    let second = start(&ports[1], Some(&ports[0][0]))?;
    create_counters(&first, ROWS)?;
    wait_until_all_have(&[&second], 0)?;

    assert!(is_serving(&second)?);
    // Galera repeats both statements on every node.
    for node in [&first, &second] {
        node.put_in_place(node.release_file(NEXT_RELEASE)?)?;
    }
    early.execute("BEGIN")?;
    early.execute(&increment(0))?;
    assert_eq!(first.status("Threadpool_adopted")?, 1);
    first.uninstall_plugin()?;
    wait_until("it is gone from both", || Ok(!is_serving(&second)?))?;
    second.install_plugin()?;
    wait_until("it is back on both", || is_serving(&first))?;
    for node in [&first, &second] {
        assert_eq!(node.running_release()?, NEXT_RELEASE);
    }
    // A transaction that has moved twice is aborted like any other.
    first.wait_for_status("Threadpool_adopted", 1)?;
    second.execute(&increment(0))?;
    wait_until_all_have(&[&first], 1)?;
    assert_eq!(early.query("COMMIT")?.error_code(), Some(codes::DEADLOCK));
    early.quit()?;

    let mut sum = 1;
    for (here, there) in [(&first, &second), (&second, &first)] {
        let (mut victim, mut winner) = (pooled_client(here)?, pooled_client(there)?);
        for is_running in [false, true] {
            let aborts = here.status("wsrep_local_bf_aborts")?;
            victim.execute("BEGIN")?;
            victim.execute(&increment(0))?;
            if is_running {
                start_statement(here, &mut victim, "DO SLEEP(600)")?;
                wait_for_session(here, victim.id(), "state = 'User sleep'")?;
            }
            winner.execute(&increment(0))?;
            sum += 1;
            // The victim's lock is gone without a word from its client.
            wait_until_all_have(&[here, there], sum)?;
            if !is_running {
                victim.send("COMMIT")?;
            }
            assert_eq!(victim.read_reply()?.error_code(), Some(codes::DEADLOCK));
            assert!(here.status("wsrep_local_bf_aborts")? > aborts);
            expect_pooled(here, || victim.execute("ROLLBACK"))?;
        }
    }
    write_on_both([&first, &second], &[codes::DEADLOCK])?;
    for node in [second, first] {
        wait_until_drained(&node)?;
        node.shutdown()?;
    }
    Ok(())
}

fn galera_is_refused_unless_the_server_expects_a_pool(kind: ServerKind) -> Result<()> {
    const REASON: &str = "Galera needs thread_handling=pool-of-threads";
    let ports = galera_ports()?;
    let node = galera_node(kind, &ports, None)?.start()?;
    wait_until("the node is ready", || {
        Ok(node.status_text("wsrep_ready")?.as_deref() == Some("ON"))
    })?;
    let refusal = node.install_plugin().expect_err("it is refused");
    assert!(format!("{refusal:#}").contains(REASON), "{refusal:#}");
    assert!(node.error_log().contains(REASON));
    Client::connect(&endpoint(&node))?.execute("CREATE TABLE works (id SERIAL)")?;
    node.shutdown()
}

/// From another thread and with no callback. The next client gets the same descriptor.
fn a_socket_closed_as_galera_does_ends_only_its_own_session(kind: ServerKind) -> Result<()> {
    with_server(one_group(kind).tls().shim(), |server| {
        for transport in [Transport::Plain, Transport::Tls] {
            let mut victim = pooled_client_over(server, transport)?;
            assert_eq!(victim.number("SELECT shim('mark this session', 0)")?, 0);
            server.wait_for_status("Threadpool_active_threads", 0)?;
            server.shim("close the marked session", 0)?;
            let mut heir = pooled_client(server)?;
            expect_closed(server, &mut victim)?;
            expect_pooled(server, || heir.ping())?;
        }
        Ok(())
    })
}

/// The members talk through their SQL ports, so the group's own connections are in the pool too.
fn group_replication_takes_conflicting_writes(kind: ServerKind) -> Result<()> {
    const ROLLED_BACK_BY_CERTIFICATION: u16 = 3101;
    const ERROR_DURING_COMMIT: u16 = 1180;
    let start = |id: u32| {
        pooled(kind)
            .arg("--plugin-load-add=group_replication.so")
            .option("server_id", id)
            .option("report_host", "127.0.0.1")
            .option("relay_log", "relay")
            .option("gtid_mode", "ON")
            .option("enforce_gtid_consistency", "ON")
            .option("group_replication_start_on_boot", "OFF")
            .option("group_replication_communication_stack", "MYSQL")
            .option("group_replication_single_primary_mode", "OFF")
            .option("group_replication_member_expel_timeout", 600)
            .option(
                "group_replication_group_name",
                "51515151-5151-5151-5151-515151515151",
            )
            .start()
    };
    let nodes = [start(1)?, start(2)?];
    for (index, node) in nodes.iter().enumerate() {
        let address = |node: &Server| format!("'{}'", node.address());
        node.set_global("group_replication_local_address", address(node))?;
        node.set_global("group_replication_group_seeds", address(&nodes[0]))?;
        node.set_global("group_replication_bootstrap_group", index == 0)?;
        let mut operator = pooled_client(node)?;
        operator.execute(
            "CHANGE REPLICATION SOURCE TO SOURCE_USER = 'root' \
             FOR CHANNEL 'group_replication_recovery'",
        )?;
        operator.execute("START GROUP_REPLICATION")?;
        wait_until("the member is online and writable", || {
            let online = "SELECT COUNT(*) FROM performance_schema.replication_group_members \
                 WHERE member_state = 'ONLINE' AND NOT @@super_read_only";
            Ok(node.value::<usize>(online)? == index + 1)
        })?;
    }
    let [first, second] = &nodes;
    create_counters(first, ROWS)?;
    wait_until_all_have(&[second], 0)?;
    let conflicts = [
        codes::DEADLOCK,
        ROLLED_BACK_BY_CERTIFICATION,
        ERROR_DURING_COMMIT,
    ];
    write_on_both([first, second], &conflicts)?;
    for node in &nodes {
        // The stream from the other member holds no slot.
        wait_for_at_least(node, "Threadpool_resident_threads", 1)?;
        node.wait_for_status("Threadpool_active_threads", 0)?;
        node.wait_for_status("Threadpool_waiting_threads", 0)?;
    }
    nodes.into_iter().rev().try_for_each(Server::shutdown)
}
