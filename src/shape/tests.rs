use proptest::prelude::*;

use super::text::Text;
use super::{Command::*, *};

fn packet(payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_le_bytes(), payload].concat()
}

fn command(code: u8, body: impl AsRef<[u8]>) -> Vec<u8> {
    packet(&[&[code], body.as_ref()].concat())
}

fn read(bytes: &[u8]) -> Option<Shape> {
    read_in(Scope::default(), bytes).map(|reading| reading.shape)
}

fn read_in(scope: Scope, bytes: &[u8]) -> Option<Reading> {
    Reader::default().read(bytes, scope, &mut Scratch::default())
}

fn compressed() -> Scope {
    Scope::new(b"", b"", true)
}

fn shape(sql: &str) -> Shape {
    read(&command(3, sql)).unwrap()
}

fn text(sql: &[u8]) -> String {
    let mut text = Text::default();
    text.read(sql);
    String::from_utf8_lossy(text.as_bytes()).into()
}

#[test]
fn literals_comments_and_the_lengths_of_lists_go() {
    for (sql, expected) in [
        (
            "SELECT c FROM t1 WHERE id = 42",
            "select c from t1 where id=?",
        ),
        (
            "select `C` /* a */ from\tt1 -- b\n where id=-4.5e-3; # c",
            "select c from t1 where id=?",
        ),
        (r#"DO 'it''s', "a\"b", 'c\\', 0xFE-1"#, "do?-?"),
        ("SELECT a IN (1, -2, NULL, 'x', ?)", "select a in(?)"),
        (
            "INSERT t VALUES (1, NOW()), (2, NOW()),(3,now())",
            "insert t values(?,now())",
        ),
        (
            "SELECT /*!40001 SQL_NO_CACHE */ */* a */ FROM t",
            "select sql_no_cache*from t",
        ),
        ("SELECT /*+ NO_INDEX(t) */ 1--1", "select no_index(t)?--?"),
        ("SELECT 'never closed", "select?"),
    ] {
        assert_eq!(text(sql.as_bytes()), expected);
    }
}

#[test]
fn commands_are_recognised() {
    for (expected, statements) in [
        (
            Release,
            &[
                "COMMIT",
                "/* a */ rollback ;",
                "XA COMMIT 'x'",
                "UNLOCK TABLES",
                "KILL QUERY 7",
            ][..],
        ),
        (
            Control,
            &[
                "SET a = 1",
                "SHOW PROCESSLIST",
                "select @@version_comment limit 1",
                "/*!40101 SET NAMES utf8 */",
            ],
        ),
        (
            Read,
            &[
                "BEGIN",
                "(SELECT 1)",
                "SELECT 'update', `update` FROM t",
                "START TRANSACTION",
            ],
        ),
        (
            Locking,
            &[
                "UPDATE t SET a = 1",
                "SELECT a FROM t FOR UPDATE",
                "CALL p()",
                "LOCK TABLES t READ",
            ],
        ),
        (
            Locking,
            &[
                "COMMIT; SELECT 1",
                "SET STATEMENT a = 1 FOR SELECT 1",
                "BEGIN NOT ATOMIC END",
                "",
            ],
        ),
    ] {
        for sql in statements {
            assert_eq!(shape(sql).command, expected, "{sql}");
        }
    }
    for (bytes, expected) in [
        (vec![], Goodbye),
        (command(1, ""), Goodbye),
        (command(0x0e, ""), Control),
        ([command(3, "COMMIT"), command(3, "DO 1")].concat(), Locking),
        (
            [command(3, "INSERT t SET a = 1"), command(1, "")].concat(),
            Locking,
        ),
    ] {
        assert_eq!(read(&bytes).unwrap().command, expected, "{bytes:?}");
    }
}

#[test]
fn the_user_the_schema_and_an_unread_rest_make_another_shape() {
    let query = command(3, "DO 1");
    let id = |user: &str, schema: &str| {
        let scope = Scope::new(user.as_bytes(), schema.as_bytes(), false);
        read_in(scope, &query).unwrap().shape.id
    };
    assert_eq!(id("a", "x"), id("a", "x"));
    assert_ne!(id("a", "x"), id("a", "y"));
    assert_eq!(id("a", "x").user_bits(), id("a", "y").user_bits());
    assert_ne!(id("a", "x").user_bits(), id("b", "x").user_bits());

    let insert = |rows| shape(&format!("INSERT t VALUES (1){}", ",(1)".repeat(rows))).id;
    assert_eq!(insert(0), insert(100));
    assert_ne!(insert(0), insert(MOST_READ));
}

#[test]
fn query_attributes_are_passed_over() {
    let two = b"\x03\x01\x02\x01\xfe\0\x01a\x06\0\x01b\x08\0\x01c\x02hi12345678COMMIT";
    for body in [&b"\0\x01COMMIT"[..], two] {
        assert_eq!(read(&command(3, body)), Some(shape("COMMIT")));
    }
}

fn frame(payload: &[u8], inflated: usize) -> Vec<u8> {
    let lengths = [payload.len(), inflated].map(|length| (length as u32).to_le_bytes());
    [&lengths[0], &lengths[1][..3], payload].concat()
}

#[test]
fn a_compressed_statement_has_its_shape_and_its_frames_place() {
    let deflated = |packet: &[u8]| {
        frame(
            &miniz_oxide::deflate::compress_to_vec_zlib(packet, 6),
            packet.len(),
        )
    };
    let read = |bytes: &[u8]| read_in(compressed(), bytes).map(|it| (it.shape, it.statement_at));
    let (query, close) = (command(3, "DO 1"), command(0x19, [7, 0, 0, 0]));
    let shape = read_in(Scope::new(b"", b"", false), &query).unwrap().shape;
    assert_eq!(read(&frame(&query, 0)), Some((shape, Some(0))));
    assert_eq!(
        read(&[frame(&close, 0), deflated(&query)].concat()),
        Some((shape, Some(16)))
    );
    assert_eq!(read(&frame(b"\x28\xb5\x2f\xfd zstd", 99)), None);
    // Refusing it would refuse the close too.
    let together = read(&deflated(&[close, query].concat())).unwrap().0;
    assert_eq!((together.id, together.opening), (shape.id, Opening::Exempt));
    let huge = command(3, format!("DO 1{}", ",1".repeat(100_000)));
    assert_eq!(read(&deflated(&huge)).unwrap().0.opening, Opening::Other);
}

#[test]
fn what_starts_with_a_release_is_exempt() {
    let pipelined = [command(3, "COMMIT"), command(3, "DO 1")].concat();
    for bytes in [command(3, "COMMIT; DO 1"), pipelined, command(0x0e, "")] {
        assert_eq!(read(&bytes).unwrap().opening, Opening::Exempt);
    }
}

#[test]
fn an_execute_has_the_shape_of_its_prepare_until_that_is_closed() {
    let (mut reader, expected) = (Reader::default(), shape("SELECT a FROM t WHERE b = 1"));
    let mut send = |packets: &[Vec<u8>], id| {
        let shape = reader.read(&packets.concat(), Scope::default(), &mut Scratch::default());
        reader.note_reply(id, || None, Scope::default());
        shape.map(|reading| reading.shape)
    };
    let prepare = || command(0x16, "SELECT a FROM t WHERE b = ?");
    let execute = |id: u32| command(0x17, id.to_le_bytes());
    assert_eq!(send(&[prepare()], Some(7)).unwrap().command, Control);
    assert_eq!(send(&[execute(7)], Some(8)), Some(expected));
    assert_eq!(send(&[execute(8)], None), None);

    let close = command(0x19, 7_u32.to_le_bytes());
    assert_eq!(
        send(&[close, prepare(), execute(LAST_PREPARED)], Some(9)),
        Some(expected)
    );
    assert_eq!(send(&[execute(7)], None), None);
    assert_eq!(send(&[execute(9)], None), Some(expected));

    for id in 10..5000 {
        send(&[prepare()], Some(id));
    }
    assert_eq!(reader.prepared.len(), MOST_PREPARED);
}

#[test]
fn a_statement_that_was_prepared_unseen_has_its_shape_from_its_second_execute() {
    let (mut reader, scope) = (Reader::default(), Scope::default());
    let execute = command(0x17, 7_u32.to_le_bytes());
    assert!(
        reader
            .read(&execute, scope, &mut Scratch::default())
            .is_none()
    );
    assert_eq!(reader.sought(), Sought::Text(7));
    reader.note_reply(
        None,
        || Some(b"SELECT a FROM t WHERE b = ?"[..].into()),
        scope,
    );
    let reading = reader.read(&execute, scope, &mut Scratch::default());
    assert_eq!(reading.unwrap().shape, shape("SELECT a FROM t WHERE b = 1"));
    assert_eq!(reader.sought(), Sought::Nothing);
}

/// Bytes that are likely to reach the corners.
fn sql_like() -> impl Strategy<Value = Vec<u8>> {
    let pieces = "( ) , ? ' \" ` \\ /* */ /*! -- - # ; 1 1e 0x a null \n \0 \u{1}".split(' ');
    let piece = prop::sample::select(pieces.collect::<Vec<_>>());
    prop::collection::vec(piece, 0..200).prop_map(|pieces| pieces.concat().into_bytes())
}

proptest! {
    #[test]
    fn any_bytes_are_read_without_a_panic(
        bytes in prop::collection::vec(any::<u8>(), 0..2 * MOST_READ),
        code in prop::sample::select(&[1, 3, 0x16, 0x17, 0x19, 0xfa][..]),
        count in 0..20_u8,
    ) {
        read(&bytes);
        read_in(compressed(), &bytes);
        read_in(compressed(), &frame(&[&[0x78, 0x9c], &bytes[..]].concat(), 100));
        read(&command(code, &bytes));
        read(&command(3, [&[count, 1], &bytes[..]].concat()));
    }

    #[test]
    fn the_text_is_never_longer_than_its_source(sql in sql_like()) {
        prop_assert!(text(&sql).len() <= sql.len());
    }

    #[test]
    fn no_literal_changes_a_shape(value in "\\PC{0,40}", numbers in prop::collection::vec(any::<i64>(), 1..50)) {
        let value = value.replace('\\', "\\\\").replace('\'', "''");
        let numbers: Vec<_> = numbers.iter().map(i64::to_string).collect();
        let sql = format!("SELECT a FROM t WHERE b = '{value}' AND c IN ({})", numbers.join(", "));
        prop_assert_eq!(shape(&sql), shape("SELECT a FROM t WHERE b = 1 AND c IN (1)"));
    }
}
