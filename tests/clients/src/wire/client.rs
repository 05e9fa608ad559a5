//! A logged-in connection.

use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mysql_common::constants::Command;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt::set_socket_linger;

use super::channel::{Channel, frame};
use super::login::{Greeting, log_in};
use super::reply::{ERR, OK, Reply, Row, ServerError, is_eof};
use super::{Endpoint, Transport};

/// The first event of a binary log follows its four magic bytes.
const FIRST_EVENT: u32 = 4;

pub struct Client {
    channel: Channel,
    greeting: Greeting,
}

/// What [`Client::send_half`] held back.
pub struct SecondHalf(Vec<u8>);

pub struct Prepared {
    id: [u8; 4],
    has_types: bool,
}

/// How a binlog reader names its starting point. Both start at the oldest log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DumpFrom {
    Position,
    Gtid,
}

fn command_packet(command: Command, argument: &[u8]) -> Vec<u8> {
    frame(0, &[&[command as u8], argument].concat())
}

fn query_packet(sql: &str) -> Vec<u8> {
    command_packet(Command::COM_QUERY, sql.as_bytes())
}

impl Client {
    pub fn connect(endpoint: &Endpoint) -> Result<Self> {
        Self::connect_over(endpoint, endpoint.transport)
    }

    /// A refusal by the server can be downcast to [`ServerError`].
    pub fn connect_over(endpoint: &Endpoint, transport: Transport) -> Result<Self> {
        let (channel, greeting) = log_in(endpoint, transport)?;
        Ok(Self { channel, greeting })
    }

    pub fn connect_many(endpoint: &Endpoint, count: usize) -> Result<Vec<Self>> {
        (0..count).map(|_| Self::connect(endpoint)).collect()
    }

    /// The id that `KILL` and `PROCESSLIST` know this connection by.
    pub fn id(&self) -> u32 {
        self.greeting.connection_id
    }

    pub fn is_mariadb(&self) -> bool {
        self.greeting.server_version.contains("MariaDB")
    }

    pub fn set_timeout(&mut self, timeout: Duration) -> Result<()> {
        Ok(self.channel.socket.set_read_timeout(Some(timeout))?)
    }

    /// Runs a statement. An error from the server is a reply like any other.
    pub fn query(&mut self, sql: &str) -> Result<Reply> {
        self.send(sql)?;
        self.read_reply().with_context(|| format!("{sql:.120}"))
    }

    /// Runs a statement that must succeed.
    pub fn execute(&mut self, sql: &str) -> Result<()> {
        self.rows(sql).map(drop)
    }

    pub fn rows(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.query(sql)?
            .rows()
            .with_context(|| format!("{sql:.120}"))
    }

    /// The first column of the first row.
    pub fn value(&mut self, sql: &str) -> Result<String> {
        self.query(sql)?
            .value()
            .with_context(|| format!("{sql:.120}"))
    }

    pub fn number(&mut self, sql: &str) -> Result<u64> {
        let text = self.value(sql)?;
        text.parse().with_context(|| format!("{sql} gave {text:?}"))
    }

    /// A numeric global status variable.
    pub fn status(&mut self, name: &str) -> Result<u64> {
        let rows = self.rows(&format!("SHOW GLOBAL STATUS LIKE '{name}'"))?;
        let text = rows.first().and_then(|row| row.get(1)?.as_deref());
        Ok(text
            .with_context(|| format!("no status variable {name}"))?
            .parse()?)
    }

    /// Sends a statement without reading its reply.
    pub fn send(&mut self, sql: &str) -> Result<()> {
        self.send_packets(query_packet(sql))
    }

    /// Prepares a statement that has one integer parameter and returns no rows.
    pub fn prepare(&mut self, sql: &str) -> Result<Prepared> {
        self.send_packets(command_packet(Command::COM_STMT_PREPARE, sql.as_bytes()))?;
        let id = match self.channel.read_packet()?[..] {
            [OK, a, b, c, d, 0, 0, 1, 0, ..] => [a, b, c, d],
            ref other => bail!("{sql}: {}", ServerError::parse(other)),
        };
        while !is_eof(&self.channel.read_packet()?) {}
        Ok(Prepared {
            id,
            has_types: false,
        })
    }

    /// As the C client does, it sends the parameter's type only the first time.
    pub fn send_execute(&mut self, statement: &mut Prepared, value: i64) -> Result<()> {
        const LONGLONG: u8 = 8;
        let types: &[u8] = match std::mem::replace(&mut statement.has_types, true) {
            true => &[0],
            false => &[1, LONGLONG, 0],
        };
        let flags_count_and_nulls = [0, 1, 0, 0, 0, 0];
        let parts = [
            &statement.id[..],
            &flags_count_and_nulls,
            types,
            &value.to_le_bytes(),
        ];
        self.send_packets(command_packet(Command::COM_STMT_EXECUTE, &parts.concat()))
    }

    /// Sends statements in one write, which is also one TLS record or one compressed packet.
    pub fn send_together(&mut self, statements: &[&str]) -> Result<()> {
        self.send_packets(
            statements
                .iter()
                .flat_map(|sql| query_packet(sql))
                .collect(),
        )
    }

    /// Sends commands of any kind, each its number and then its argument, as `send_together` does.
    pub fn send_commands(&mut self, commands: &[&[u8]]) -> Result<()> {
        self.send_packets(commands.iter().flat_map(|it| frame(0, it)).collect())
    }

    /// Sends statements in one write, but under compression each in a compressed packet of its own.
    pub fn send_back_to_back(&mut self, statements: &[&str]) -> Result<()> {
        let mut bytes = Vec::new();
        for sql in statements {
            bytes.extend(self.channel.pack(query_packet(sql))?);
        }
        Ok(self.channel.write(&bytes)?)
    }

    /// Sends the first half of a statement's packet.
    pub fn send_half(&mut self, sql: &str) -> Result<SecondHalf> {
        let mut bytes = self.channel.pack(query_packet(sql))?;
        let rest = bytes.split_off(bytes.len() / 2);
        self.channel.write(&bytes)?;
        Ok(SecondHalf(rest))
    }

    pub fn send_rest(&mut self, rest: SecondHalf) -> Result<()> {
        Ok(self.channel.write(&rest.0)?)
    }

    /// A statement as it would go on the socket, for the caller to send in parts or to damage.
    pub fn seal(&mut self, sql: &str) -> Result<Vec<u8>> {
        let bytes = self.channel.pack(query_packet(sql))?;
        Ok(self.channel.seal(bytes)?)
    }

    pub fn read_reply(&mut self) -> Result<Reply> {
        Reply::read(&mut self.channel)
    }

    /// Whether the socket has input, or is closed, within `limit`. Nothing is consumed.
    pub fn answers_within(&self, limit: Duration) -> Result<bool> {
        let mut sockets = [PollFd::new(&self.channel.socket, PollFlags::IN)];
        let limit = Timespec::try_from(limit)?;
        Ok(rustix::io::retry_on_intr(|| poll(&mut sockets, Some(&limit)))? > 0)
    }

    /// Discards input until the server hangs up. False if it stays quiet for `limit` instead.
    pub fn closes_within(&mut self, limit: Duration) -> Result<bool> {
        Ok(self.channel.closes_within(limit)?)
    }

    pub fn ping(&mut self) -> Result<()> {
        self.send_packets(command_packet(Command::COM_PING, &[]))?;
        self.read_reply()?.rows()?;
        Ok(())
    }

    /// Says goodbye. Merely dropping a client counts as an aborted connection.
    pub fn quit(mut self) -> Result<()> {
        self.send_packets(command_packet(Command::COM_QUIT, &[]))
    }

    /// Says goodbye and waits for the server to hang up. Then it resets the connection, so that
    /// a great many visits do not leave every port in TIME_WAIT.
    pub fn quit_and_wait(mut self) -> Result<()> {
        self.send_packets(command_packet(Command::COM_QUIT, &[]))?;
        let limit = self
            .channel
            .socket
            .read_timeout()?
            .context("no timeout is set")?;
        ensure!(
            self.closes_within(limit)?,
            "the server did not hang up after a goodbye"
        );
        Ok(set_socket_linger(
            &self.channel.socket,
            Some(Duration::ZERO),
        )?)
    }

    /// Starts an endless binlog dump. Readers of one server need distinct ids, or they evict
    /// each other.
    pub fn start_binlog_dump(&mut self, reader_id: u32, from: DumpFrom) -> Result<()> {
        self.execute(
            "SET @master_binlog_checksum = @@global.binlog_checksum, \
             @source_binlog_checksum = @@global.binlog_checksum, @mariadb_slave_capability = 4",
        )?;
        let (flags, reader) = (0u16.to_le_bytes(), reader_id.to_le_bytes());
        if from == DumpFrom::Gtid && !self.is_mariadb() {
            let no_file_name = 0u32.to_le_bytes();
            let position = u64::from(FIRST_EVENT).to_le_bytes();
            let empty_set = [&8u32.to_le_bytes()[..], &0u64.to_le_bytes()].concat();
            let request = [&flags[..], &reader, &no_file_name, &position, &empty_set].concat();
            return self.send_packets(command_packet(Command::COM_BINLOG_DUMP_GTID, &request));
        }
        if from == DumpFrom::Gtid {
            // MariaDB has one dump command, and takes the GTID position from a user variable.
            self.execute("SET @slave_connect_state = ''")?;
        }
        let request = [&FIRST_EVENT.to_le_bytes()[..], &flags, &reader].concat();
        self.send_packets(command_packet(Command::COM_BINLOG_DUMP, &request))
    }

    pub fn read_binlog_event(&mut self) -> Result<Vec<u8>> {
        let packet = self.channel.read_packet()?;
        ensure!(!is_eof(&packet), "the dump has ended");
        match packet.split_first().context("empty binlog packet")? {
            (&ERR, _) => bail!(ServerError::parse(&packet)),
            (_, event) => Ok(event.to_vec()),
        }
    }

    pub fn socket(&self) -> &TcpStream {
        &self.channel.socket
    }

    pub fn into_socket(self) -> TcpStream {
        self.channel.socket
    }

    pub(crate) fn into_channel(self) -> Channel {
        self.channel
    }

    fn send_packets(&mut self, packets: Vec<u8>) -> Result<()> {
        let bytes = self.channel.pack(packets)?;
        Ok(self.channel.write(&bytes)?)
    }
}
