//! A call may read what its caller may, and learns no more than a SELECT would.

use anyhow::Result;
use sluice_clients::Client;
use sluice_harness::ServerKind;

use super::fixture::{counter, create_numbers, eager, expect, expect_error, with_functions};
use crate::support::endpoint;

const TABLE_DENIED: u16 = 1142;
const COLUMN_DENIED: u16 = 1143;

const SUM: &str = "parallel_sum('vault.t', 'n')";

pub fn a_call_has_the_callers_privileges(kind: ServerKind) -> Result<()> {
    with_functions(eager(kind), |server, root| {
        server.execute("CREATE DATABASE vault")?;
        create_numbers(server, "vault.t", 200)?;
        server.execute("CREATE VIEW vault.v AS SELECT * FROM vault.t")?;
        server.set_global("thread_pool_parallel_read_write_lock_timeout", 1000)?;
        let user = |name: &str, grants: &[&str]| {
            server.execute(&format!("CREATE USER {name}"))?;
            for grant in ["SELECT, EXECUTE ON test.*"].iter().chain(grants) {
                server.execute(&format!("GRANT {grant} TO {name}"))?;
            }
            Client::connect(&endpoint(server).with_user(name))
        };

        // What exists and what does not look alike.
        let stranger = &mut user("stranger", &[])?;
        let refusal = expect_error(stranger, "COUNT(*) FROM vault.t", TABLE_DENIED)?;
        for call in [
            SUM,
            "parallel_count('vault.t')",
            "parallel_min('vault.t', 'missing')",
            "parallel_max('vault.t', 'id', 'secret', '=', 1)",
        ] {
            assert_eq!(expect_error(stranger, call, TABLE_DENIED)?, refusal);
        }
        for table in ["vault.v", "vault.missing", "missing.t", "mysql.user"] {
            expect_error(
                stranger,
                &format!("parallel_count('{table}')"),
                TABLE_DENIED,
            )?;
        }
        let writer = &mut user("writer", &["INSERT ON vault.t"])?;
        expect_error(writer, SUM, TABLE_DENIED)?;
        for name in [
            "parallel",
            "plain",
            "no_snapshot",
            "restarted",
            "write_locks",
            "ranges",
        ] {
            assert_eq!(counter(server, name)?, 0, "{name}");
        }

        let reader = &mut user("reader", &["SELECT ON vault.t"])?;
        expect(server, reader, "parallel", SUM, "900")?;
        server.execute("REVOKE SELECT ON vault.t FROM reader")?;
        expect_error(reader, SUM, TABLE_DENIED)?;

        let clerk = &mut user("clerk", &["SELECT (id, n) ON vault.t"])?;
        assert_eq!(clerk.number(&format!("SELECT {SUM}"))?, 900);
        expect_error(clerk, "parallel_max('vault.t', 'secret')", COLUMN_DENIED)?;
        expect_error(
            clerk,
            "parallel_count('vault.t', 'secret', '>', 5)",
            COLUMN_DENIED,
        )?;
        let keyless = &mut user("keyless", &["SELECT (n), UPDATE ON vault.t"])?;
        expect(server, keyless, "plain", SUM, "900")?;

        for sql in [
            "CREATE ROLE inner_role",
            "CREATE ROLE auditor",
            "GRANT SELECT ON vault.* TO inner_role",
            "GRANT inner_role TO auditor",
        ] {
            server.execute(sql)?;
        }
        let member = &mut user("member1", &["auditor"])?;
        expect_error(member, SUM, TABLE_DENIED)?;
        member.execute("SET ROLE auditor")?;
        expect(server, member, "parallel", SUM, "900")?;
        member.execute("SET ROLE NONE")?;
        expect_error(member, SUM, TABLE_DENIED)?;

        for security in ["DEFINER", "INVOKER"] {
            root.execute(&format!(
                "CREATE PROCEDURE as_{security}() SQL SECURITY {security} SET @sum = {SUM}"
            ))?;
        }
        assert_eq!(
            stranger.query("CALL as_INVOKER()")?.error_code(),
            Some(TABLE_DENIED)
        );
        stranger.execute("CALL as_DEFINER()")?;
        assert_eq!(stranger.number("SELECT @sum")?, 900);
        expect_error(stranger, SUM, TABLE_DENIED)?;

        if !kind.is_mariadb() {
            server.set_global("partial_revokes", "ON")?;
            drop(user("nearly_all", &["SELECT ON *.*"])?);
            server.execute("REVOKE SELECT ON vault.* FROM nearly_all")?;
            let nearly_all = &mut Client::connect(&endpoint(server).with_user("nearly_all"))?;
            expect_error(nearly_all, SUM, TABLE_DENIED)?;
        }
        Ok(())
    })
}
