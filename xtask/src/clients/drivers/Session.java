import java.io.ByteArrayInputStream;
import java.sql.BatchUpdateException;
import java.sql.CallableStatement;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Savepoint;
import java.sql.Statement;
import java.sql.Types;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** A JDBC session with server-side prepares and batches. It prints what each step returns. */
final class Session {
  private static final int ROWS = 300;

  private final String mode;
  private final Connection connection;

  private Session(String mode, Connection connection) {
    this.mode = mode;
    this.connection = connection;
  }

  public static void main(String[] arguments) throws SQLException {
    String url = "jdbc:mariadb://127.0.0.1:" + arguments[0] + "/test?useServerPrepStmts=true&";
    for (String mode : List.of("useBulkStmts=false", "useBulkStmts=true", "useCompression=true")) {
      try (Connection connection = DriverManager.getConnection(url + mode, "root", "")) {
        Session session = new Session(mode, connection);
        session.batches();
        session.prepares();
        session.transactions();
        session.procedure();
      }
    }
  }

  private void batches() throws SQLException {
    execute("DROP TABLE IF EXISTS t");
    execute("CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL, b LONGBLOB)");
    try (PreparedStatement insert = connection.prepareStatement("INSERT INTO t VALUES (?, 0, ?)")) {
      for (int id = 0; id < ROWS; id++) {
        insert.setInt(1, id);
        insert.setString(2, "x".repeat(id * 61));
        insert.addBatch();
      }
      report("prepared batch", Arrays.hashCode(insert.executeBatch()));
      insert.setInt(1, -1);
      insert.setBinaryStream(2, new ByteArrayInputStream(new byte[1_000_000]));
      report("long data", insert.executeUpdate());
    }
    try (Statement batch = connection.createStatement()) {
      for (int id = 0; id < ROWS; id++) {
        batch.addBatch("UPDATE t SET n = id * 3 WHERE id = " + id);
      }
      report("text batch", Arrays.hashCode(batch.executeBatch()));
      batch.addBatch("UPDATE t SET n = 7 WHERE id = 0");
      batch.addBatch("INSERT INTO t VALUES (1, 0, NULL)");
      batch.addBatch("UPDATE t SET n = 8 WHERE id = 2");
      report("batch with an error", Arrays.toString(batch.executeBatch()));
    } catch (BatchUpdateException error) {
      report("batch with an error", error.getErrorCode());
    }
  }

  private void prepares() throws SQLException {
    List<String> answers = new ArrayList<>();
    for (int id = -1; id < ROWS; id++) {
      // A new text each time, so that the driver sends PREPARE and EXECUTE together.
      String sql = "SELECT n + " + id + ", b FROM t WHERE id = ?";
      try (PreparedStatement select = connection.prepareStatement(sql)) {
        select.setInt(1, id);
        answers.addAll(rows(select.executeQuery()));
        select.setInt(1, id / 2);
        answers.addAll(rows(select.executeQuery()));
      }
    }
    report("prepared selects", answers.size() + " " + answers.hashCode());
    try (PreparedStatement scan = connection.prepareStatement("SELECT id, b FROM t ORDER BY id")) {
      scan.setFetchSize(7);
      report("streamed result", rows(scan.executeQuery()).hashCode());
    }
  }

  private void transactions() throws SQLException {
    connection.setAutoCommit(false);
    for (int id = 0; id < 50; id++) {
      execute("UPDATE t SET n = n + 1 WHERE id = " + id);
      Savepoint savepoint = connection.setSavepoint();
      execute("DELETE FROM t WHERE id = " + id);
      connection.rollback(savepoint);
      if (id % 2 == 0) {
        connection.commit();
      } else {
        connection.rollback();
      }
    }
    connection.setAutoCommit(true);
    try (Statement total = connection.createStatement()) {
      report("transactions", rows(total.executeQuery("SELECT SUM(n), COUNT(*) FROM t")));
    }
    report("ping", connection.isValid(60));
  }

  private void procedure() throws SQLException {
    execute("DROP PROCEDURE IF EXISTS p");
    execute("CREATE PROCEDURE p(i INT, OUT o INT) BEGIN SELECT i, 'a'; SET o = i * 2; END");
    List<String> answers = new ArrayList<>();
    try (CallableStatement call = connection.prepareCall("{call p(?, ?)}")) {
      call.registerOutParameter(2, Types.INTEGER);
      for (int input = 0; input < 50; input++) {
        call.setInt(1, input);
        answers.add(rows(call.executeQuery()) + " " + call.getInt(2));
      }
    }
    report("procedure", answers.hashCode());
  }

  private static List<String> rows(ResultSet result) throws SQLException {
    List<String> rows = new ArrayList<>();
    try (result) {
      while (result.next()) {
        rows.add(result.getString(1) + " " + result.getString(2));
      }
    }
    return rows;
  }

  private void execute(String sql) throws SQLException {
    try (Statement statement = connection.createStatement()) {
      statement.execute(sql);
    }
  }

  private void report(String step, Object answer) {
    System.out.println(mode + ": " + step + "\t" + answer);
  }
}
