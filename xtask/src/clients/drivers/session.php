<?php

// A session of PHP's mysqli. It prints what each step returns.

declare(strict_types=1);

const ROWS = 300;

function connect(int $port, int $flags, string $host = '127.0.0.1'): mysqli
{
    $link = new mysqli();
    $link->real_connect($host, 'root', '', 'test', $port, null, $flags);
    return $link;
}

/** @return Generator<string, mixed> */
function prepares(mysqli $link): Generator
{
    $link->query('DROP TABLE IF EXISTS t');
    $link->query('CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL, b LONGBLOB)');
    $insert = $link->prepare('INSERT INTO t VALUES (?, 0, ?)');
    $link->begin_transaction();
    for ($id = 0; $id < ROWS; $id++) {
        $insert->execute([$id, str_repeat('x', $id * 61)]);
    }
    $link->commit();

    // The server does not answer these parts, so they arrive back to back.
    [$id, $blob] = [-1, null];
    $insert->bind_param('ib', $id, $blob);
    for ($part = 0; $part < 100; $part++) {
        $insert->send_long_data(1, str_repeat(chr(65 + $part % 26), 100 * $part));
    }
    $insert->execute();
    yield 'long data' => $insert->affected_rows;

    $select = $link->prepare('SELECT * FROM t WHERE id = ?');
    $rows = [];
    for ($id = -1; $id < ROWS; $id++) {
        $select->execute([$id]);
        $rows[] = $select->get_result()->fetch_row();
    }
    yield 'prepared selects' => $rows;

    $cursor = $link->prepare('SELECT id FROM t ORDER BY id');
    $cursor->attr_set(MYSQLI_STMT_ATTR_CURSOR_TYPE, MYSQLI_CURSOR_TYPE_READ_ONLY);
    $cursor->execute();
    $cursor->bind_result($id);
    $ids = [];
    while ($cursor->fetch()) {
        $ids[] = $id;
    }
    yield 'cursor' => $ids;
}

/** @return Generator<string, mixed> */
function queries(mysqli $link): Generator
{
    $results = [];
    try {
        $link->multi_query('SELECT 1; UPDATE t SET n = 5 WHERE id = 1; SELECT SUM(n) FROM t; SELEKT');
        do {
            $result = $link->store_result();
            $results[] = $result ? $result->fetch_all() : $link->affected_rows;
        } while ($link->next_result());
    } catch (mysqli_sql_exception $error) {
        $results[] = $error->getCode();
    }
    yield 'several results' => $results;
    yield 'unbuffered' => $link->query('SELECT * FROM t ORDER BY id', MYSQLI_USE_RESULT)->fetch_all();

    $link->begin_transaction();
    $link->query('DELETE FROM t');
    $link->rollback();
    $link->query('SET @mark = 7');
    $link->ping();
    $link->change_user('root', '', 'test');
    yield 'change of user' => $link->query('SELECT @mark, COUNT(*) FROM t')->fetch_row();
}

/** @return Generator<string, mixed> */
function manyLinks(int $port, int $flags): Generator
{
    $links = array_map(fn(): mysqli => connect($port, $flags), range(0, 7));
    $answers = [];
    for ($round = 0; $round < 30; $round++) {
        foreach ($links as $index => $link) {
            $link->query("SELECT $round, $index", MYSQLI_ASYNC);
        }
        foreach ($links as $link) {
            $answers[] = $link->reap_async_query()->fetch_row();
        }
    }
    yield 'asynchronous' => $answers;

    // Each reuse of a persistent link resets its session.
    $marks = [];
    for ($round = 0; $round < 30; $round++) {
        $link = connect($port, $flags, 'p:127.0.0.1');
        $marks[] = $link->query('SELECT @mark')->fetch_row();
        $link->query('SET @mark = 7');
        $link->close();
    }
    yield 'persistent' => $marks;
}

$port = (int) $argv[1];
foreach (['plain' => 0, 'compressed' => MYSQLI_CLIENT_COMPRESS] as $mode => $flags) {
    $link = connect($port, $flags);
    foreach ([prepares($link), queries($link), manyLinks($port, $flags)] as $steps) {
        foreach ($steps as $step => $answer) {
            $text = json_encode($answer, JSON_THROW_ON_ERROR);
            echo "$mode: $step\t", strlen($text) > 200 ? hash('sha256', $text) : $text, "\n";
        }
    }
    $link->close();
}
