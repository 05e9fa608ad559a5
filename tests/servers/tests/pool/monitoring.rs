//! The Prometheus exporter and the alert rules.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    path::Path,
    process::{Child, Command},
};

use anyhow::{Context, Result, bail, ensure};
use sluice_harness::{PATIENCE, Server, ServerKind, fetch, process, wait_until, workspace_root};
use sluice_server_tests::{Case, cases, mariadb};

use crate::caps::shared_round;
use crate::support::{create_counters, pooled, pooled_clients, start_statement, with_traffic};

pub const CASES: &[Case] = cases![
    the_exporter_follows_the_pool,
    an_overload_raises_the_alerts_and_fills_the_dashboard,
    // It needs no server, so one family will do.
    the_alert_rules_pass_their_tests if mariadb,
];

const SERVING: &str = "mysql_global_status_threadpool_serving";

fn the_exporter_follows_the_pool(kind: ServerKind) -> Result<()> {
    let mut server = pooled(kind).start()?;
    let exporter = Exporter::start(&server)?;
    let metrics = exporter.scrape()?;
    assert_eq!(metrics.get(SERVING), Some(&1.0));
    let log = fs::read_to_string(server.dir().join("exporter.log"))?;
    assert!(!log.contains("level=error"), "{log}");

    let statuses: Vec<(String, String)> = server.rows("SHOW GLOBAL STATUS LIKE 'Threadpool%'")?;
    for (name, _) in statuses {
        let metric = format!("mysql_global_status_{}", name.to_lowercase());
        assert!(metrics.contains_key(&metric), "{name} is not exported");
    }
    for file in [
        "packaging/alerts.yml",
        "packaging/dashboard.json",
        "docs/prometheus.md",
    ] {
        let text = fs::read_to_string(workspace_root().join(file))?;
        let named = metric_names(&text);
        assert!(!named.is_empty(), "{file} names no metric");
        for name in named {
            assert!(metrics.contains_key(name), "{file} names {name}");
        }
    }
    expect_figures_of_a_known_load(&server, &exporter)?;

    // What the rules SluiceNotServing and SluiceGone look for.
    server.set_global("thread_pool_enabled", "OFF")?;
    assert_eq!(exporter.scrape()?.get(SERVING), Some(&0.0));
    server.uninstall_plugin()?;
    exporter.wait_for(SERVING, None)?;

    drop(exporter);
    server.stop()
}

fn expect_figures_of_a_known_load(server: &Server, exporter: &Exporter) -> Result<()> {
    let mut clients = pooled_clients(server, 3)?;
    server.execute("DO GET_LOCK('held', 0)")?;
    for client in &mut clients {
        start_statement(server, client, "DO GET_LOCK('held', 600)")?;
    }
    exporter.wait_for("mysql_global_status_threadpool_waiting_threads", Some(3.0))?;
    server.execute("DO RELEASE_LOCK('held')")?;
    drop(clients);

    let before = server.status("Threadpool_requests")?;
    let exported = exporter.scrape()?["mysql_global_status_threadpool_requests"] as u64;
    let after = server.status("Threadpool_requests")?;
    assert!(before > 0 && (before..=after).contains(&exported));
    Ok(())
}

fn an_overload_raises_the_alerts_and_fills_the_dashboard(kind: ServerKind) -> Result<()> {
    let server = pooled(kind).start()?;
    create_counters(&server, 1)?;
    let (exporter, dir) = (Exporter::start(&server)?, server.dir());
    let read = |name| fs::read_to_string(workspace_root().join("packaging").join(name));
    // As they ship, but without their minutes of patience.
    let rules = read("alerts.yml")?;
    let rules = rules
        .lines()
        .filter(|line| !line.trim().starts_with("for:"));
    fs::write(
        dir.join("alerts.yml"),
        rules
            .collect::<Vec<_>>()
            .join("\n")
            .replace("[5m]", "[15s]"),
    )?;
    let config = format!(
        "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nrule_files: [alerts.yml]\n\
         scrape_configs: [{{job_name: mysql, static_configs: [{{targets: ['{}']}}]}}]",
        exporter.address
    );
    fs::write(dir.join("prometheus.yml"), config)?;
    let mut command = fetch::prometheus("prometheus")?;
    command.current_dir(dir).args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=samples",
    ]);
    let prometheus = Exporter::listening(command, &dir.join("prometheus.log"))?;
    let has_data = |query: &str| {
        let mut promtool = fetch::prometheus("promtool")?;
        promtool.args([
            "query",
            "instant",
            &format!("http://{}", prometheus.address),
            query,
        ]);
        process::output_of(promtool).map(|answer| answer.contains("=>"))
    };

    with_traffic(pooled_clients(&server, 100)?, shared_round, |_| {
        wait_until("the alert fires", || {
            // It answers with an error until it is ready.
            Ok(has_data("ALERTS{alertname='SluiceBacklog',alertstate='firing'}").unwrap_or(false))
        })
    })?;
    let dashboard: serde_json::Value = serde_json::from_str(&read("dashboard.json")?)?;
    let panels = dashboard["panels"].as_array().context("no panels")?;
    assert!(panels.len() > 5);
    for target in panels
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let query = target["expr"].as_str().context("no query")?;
        let query = query
            .replace("$instance", ".*")
            .replace("$__rate_interval", "1m");
        // A scrape that timed out under the load leaves no current sample.
        wait_until(&format!("{query} gives data"), || has_data(&query))?;
    }
    drop((prometheus, exporter));
    server.shutdown()
}

fn the_alert_rules_pass_their_tests(_: ServerKind) -> Result<()> {
    let dir = workspace_root().join("packaging");
    let promtool = |arguments: &str| {
        let mut command = fetch::prometheus("promtool")?;
        command.current_dir(&dir).args(arguments.split(' '));
        process::output_of(command)
    };
    promtool("check rules --lint-fatal alerts.yml")?;
    promtool("test rules alerts.test.yml")?;

    let rules = fs::read_to_string(dir.join("alerts.yml"))?;
    let tests = fs::read_to_string(dir.join("alerts.test.yml"))?;
    let manual = fs::read_to_string(workspace_root().join("docs/prometheus.md"))?;
    for (_, alert) in rules.lines().filter_map(|line| line.split_once("alert: ")) {
        assert!(tests.contains(alert), "{alert} has no test");
        assert!(manual.contains(alert), "{alert} is not in the manual");
    }
    Ok(())
}

fn metric_names(text: &str) -> Vec<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("mysql_"))
        .collect()
}

struct Exporter {
    process: Child,
    address: SocketAddr,
}

impl Exporter {
    /// Logs in as the manual says, with its privileges.
    fn start(server: &Server) -> Result<Self> {
        server.execute("CREATE USER prometheus@localhost IDENTIFIED BY 'secret'")?;
        server.execute("GRANT PROCESS, REPLICATION CLIENT ON *.* TO prometheus@localhost")?;
        if server.kind().is_mariadb() {
            server.execute("GRANT SLAVE MONITOR ON *.* TO prometheus@localhost")?;
        }
        let source = format!("prometheus:secret@unix({})/", server.socket().display());
        let mut command = fetch::prometheus("prometheus-mysqld-exporter")?;
        command.env("DATA_SOURCE_NAME", source);
        if matches!(
            server.kind(),
            ServerKind::MySql84 | ServerKind::MySql90 | ServerKind::MySql97
        ) {
            command.arg("--no-collect.slave_status");
        }
        Self::listening(command, &server.dir().join("exporter.log"))
    }

    /// Also starts Prometheus itself, which exports metrics too.
    fn listening(mut command: Command, log: &Path) -> Result<Self> {
        command
            .arg("--web.listen-address=127.0.0.1:0")
            .stderr(File::create(log)?);
        let mut exporter = Self {
            process: process::spawn_tied(command)?,
            address: ([127, 0, 0, 1], 0).into(),
        };
        wait_until("the exporter listens", || {
            let log = fs::read_to_string(log)?;
            if let Some(status) = exporter.process.try_wait()? {
                bail!("it ended with {status}\n{log}");
            }
            let mut addresses = log
                .split_whitespace()
                .filter_map(|word| word.strip_prefix("address=")?.parse::<SocketAddr>().ok());
            let bound = addresses.find(|address| address.port() != 0);
            Ok(bound.map(|address| exporter.address = address).is_some())
        })?;
        Ok(exporter)
    }

    /// The samples that have no labels.
    fn scrape(&self) -> Result<BTreeMap<String, f64>> {
        let mut stream = TcpStream::connect(self.address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        let (_, body) = response.split_once("\r\n\r\n").context("no HTTP body")?;
        let samples = body.lines().filter_map(|line| {
            let (name, value) = line.split_once(' ')?;
            Some((name.to_owned(), value.parse().ok()?))
        });
        let metrics: BTreeMap<_, _> = samples.collect();
        ensure!(metrics.get("mysql_up") == Some(&1.0), "{response}");
        Ok(metrics)
    }

    fn wait_for(&self, metric: &str, value: Option<f64>) -> Result<()> {
        wait_until(&format!("{metric} is {value:?}"), || {
            Ok(self.scrape()?.get(metric).copied() == value)
        })
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
