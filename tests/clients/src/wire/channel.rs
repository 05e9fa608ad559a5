//! Packet framing over plain TCP, zlib compression or TLS.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use rustls::ClientConnection;

use super::Endpoint;

/// Three bytes of length and a sequence number precede every payload.
pub const HEADER: usize = 4;
/// A payload of exactly this length is continued in the next packet.
const LONGEST_PAYLOAD: usize = 0xFF_FFFF;

pub fn payload_length(header: &[u8]) -> usize {
    u32::from_le_bytes([header[0], header[1], header[2], 0]) as usize
}

fn length_bytes(length: usize) -> [u8; 3] {
    let [low, middle, high, ..] = length.to_le_bytes();
    [low, middle, high]
}

pub fn frame(sequence: u8, payload: &[u8]) -> Vec<u8> {
    let whole = payload.chunks_exact(LONGEST_PAYLOAD);
    let (last, mut packets) = (whole.remainder(), Vec::new());
    for (index, part) in whole.chain([last]).enumerate() {
        packets.extend(length_bytes(part.len()));
        packets.push(sequence.wrapping_add(index as u8));
        packets.extend_from_slice(part);
    }
    packets
}

pub struct Channel {
    pub socket: TcpStream,
    pub tls: Option<Box<ClientConnection>>,
    pub compressed: bool,
    /// The sequence number that an answer to the last packet read must carry.
    pub next_sequence: u8,
    inflated: VecDeque<u8>,
}

impl Channel {
    pub fn open(endpoint: &Endpoint) -> io::Result<Self> {
        let socket = if let Some(path) = &endpoint.socket {
            // Reads, writes and timeouts are the same system calls on both kinds of socket.
            TcpStream::from(OwnedFd::from(UnixStream::connect(path)?))
        } else {
            let socket = TcpStream::connect_timeout(&endpoint.address, endpoint.timeout)?;
            socket.set_nodelay(true)?;
            socket
        };
        socket.set_read_timeout(Some(endpoint.timeout))?;
        socket.set_write_timeout(Some(endpoint.timeout))?;
        Ok(Self {
            socket,
            tls: None,
            compressed: false,
            next_sequence: 0,
            inflated: VecDeque::new(),
        })
    }

    /// Wraps framed packets in one compressed packet for each 8 MB, if compression is on.
    pub fn pack(&self, packets: Vec<u8>) -> io::Result<Vec<u8>> {
        if !self.compressed {
            return Ok(packets);
        }
        let mut packed = Vec::new();
        for (sequence, part) in packets.chunks(LONGEST_PAYLOAD / 2).enumerate() {
            let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(part)?;
            let body = encoder.finish()?;
            packed.extend(length_bytes(body.len()));
            packed.push(sequence as u8);
            packed.extend(length_bytes(part.len()));
            packed.extend(body);
        }
        Ok(packed)
    }

    /// One write to the socket, and under TLS one record.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else {
            return self.socket.write_all(bytes);
        };
        let mut stream = rustls::Stream::new(&mut **tls, &mut self.socket);
        stream.write_all(bytes)?;
        stream.flush()
    }

    /// What `write` would put on the socket. The caller must send it before anything else.
    pub fn seal(&mut self, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        let Some(tls) = &mut self.tls else {
            return Ok(bytes);
        };
        tls.writer().write_all(&bytes)?;
        let mut record = Vec::new();
        tls.write_tls(&mut record)?;
        Ok(record)
    }

    /// Answers the last packet read. Only the login does so, and it is never compressed.
    pub fn answer(&mut self, payload: &[u8]) -> io::Result<()> {
        let packet = frame(self.next_sequence, payload);
        self.next_sequence = self.next_sequence.wrapping_add(1);
        self.write(&packet)
    }

    pub fn read_packet(&mut self) -> io::Result<Vec<u8>> {
        let mut payload = Vec::new();
        loop {
            let mut header = [0; HEADER];
            self.read_inflated(&mut header)?;
            self.next_sequence = header[3].wrapping_add(1);
            let (start, length) = (payload.len(), payload_length(&header));
            payload.resize(start + length, 0);
            self.read_inflated(&mut payload[start..])?;
            if length < LONGEST_PAYLOAD {
                return Ok(payload);
            }
        }
    }

    /// Reads the socket once. That may be only a part of a TLS record, and so give nothing.
    /// Under compression it reads one compressed packet, which must fit in `buffer`.
    pub fn read_ready(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.compressed {
            self.inflate_packet()?;
            let length = self.inflated.len();
            self.inflated.read_exact(&mut buffer[..length])?;
            return Ok(length);
        }
        let length = match &mut self.tls {
            Some(tls) => tls.read_tls(&mut self.socket)?,
            None => self.socket.read(buffer)?,
        };
        if length == 0 {
            return Err(io::Error::other("the server closed the connection"));
        }
        let Some(tls) = &mut self.tls else {
            return Ok(length);
        };
        let state = tls.process_new_packets().map_err(io::Error::other)?;
        let length = state.plaintext_bytes_to_read();
        tls.reader().read_exact(&mut buffer[..length])?;
        Ok(length)
    }

    /// Discards input until the server hangs up. False if it stays quiet for `limit` instead.
    pub fn closes_within(&mut self, limit: Duration) -> io::Result<bool> {
        let usual = self.socket.read_timeout()?;
        self.socket.set_read_timeout(Some(limit))?;
        let drained = io::copy(&mut self.socket, &mut io::sink());
        self.socket.set_read_timeout(usual)?;
        match drained {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == ErrorKind::ConnectionReset => Ok(true),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn read_inflated(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        if !self.compressed {
            return self.read_decrypted(buffer);
        }
        while self.inflated.len() < buffer.len() {
            self.inflate_packet()?;
        }
        self.inflated.read_exact(buffer)
    }

    fn inflate_packet(&mut self) -> io::Result<()> {
        let mut header = [0; HEADER + 3];
        self.read_decrypted(&mut header)?;
        let mut body = vec![0; payload_length(&header)];
        self.read_decrypted(&mut body)?;
        // An original length of zero marks a body that was not worth compressing.
        if payload_length(&header[HEADER..]) == 0 {
            self.inflated.extend(body);
        } else {
            io::copy(&mut ZlibDecoder::new(&body[..]), &mut self.inflated)?;
        }
        Ok(())
    }

    fn read_decrypted(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let outcome = match &mut self.tls {
            Some(tls) => rustls::Stream::new(&mut **tls, &mut self.socket).read_exact(buffer),
            None => self.socket.read_exact(buffer),
        };
        outcome.map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => {
                io::Error::new(ErrorKind::TimedOut, "the server did not answer in time")
            }
            ErrorKind::UnexpectedEof => {
                io::Error::new(error.kind(), "the server closed the connection")
            }
            _ => error,
        })
    }
}
