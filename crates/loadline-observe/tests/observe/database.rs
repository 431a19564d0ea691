use loadline_core::moment::Moment;
use loadline_net::Reach;
use loadline_observe::{Database, DatabaseError, Queries};
use sqlx::{AssertSqlSafe, PgPool};

fn url() -> String {
    std::env::var("LOADLINE_TEST_POSTGRES_URL").expect("LOADLINE_TEST_POSTGRES_URL names a PostgreSQL for tests")
}

#[tokio::test]
async fn a_bad_url_and_a_closed_port_are_told_apart() {
    let connect = async |url: &str| Database::connect(url, Reach::Loopback).await.err().unwrap();
    assert!(matches!(connect("mysql://user:s3cret@127.0.0.1/a").await, DatabaseError::NotAUrl));
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let error = connect(&format!("postgres://user:s3cret@{}/a", closed.local_addr().unwrap())).await;
    assert!(matches!(&error, DatabaseError::Unreachable(why) if !why.contains("s3cret")), "{error}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL at LOADLINE_TEST_POSTGRES_URL"]
async fn the_server_refuses_every_write() {
    let (owner, table) = (PgPool::connect(&url()).await.unwrap(), format!("guarded_{}", std::process::id()));
    let run = async |sql: String| sqlx::raw_sql(AssertSqlSafe(sql)).execute(&owner).await.unwrap();
    run(format!("CREATE TABLE {table} (id serial); INSERT INTO {table} DEFAULT VALUES")).await;
    let database = Database::connect(&url(), Reach::Loopback).await.unwrap();
    let mut refusals = Vec::new();
    for write in [
        format!("DELETE FROM {table} RETURNING id"),
        format!("INSERT INTO {table} DEFAULT VALUES RETURNING id"),
        format!("SELECT nextval('{table}_id_seq')"),
    ] {
        refusals.push(database.number(&write).await.map_err(|error| error.to_string()));
    }
    let rows = database.number(&format!("SELECT count(*) FROM {table};")).await;
    run(format!("DROP TABLE {table}")).await;
    assert!(refusals.iter().all(|it| it.as_ref().is_err_and(|why| why.contains("read-only"))), "{refusals:?}");
    assert_eq!(rows.unwrap(), Some(1.0));
}

#[tokio::test]
#[ignore = "needs PostgreSQL at LOADLINE_TEST_POSTGRES_URL"]
async fn ids_stay_values_and_times_keep_their_microseconds() {
    let queries = Queries {
        executions: Some(
            "SELECT id AS execution_id, 'done' AS status, timestamptz '2027-01-02 03:04:05.000006+01' AS claimed_at \
             FROM unnest($1) id"
                .into(),
        ),
        attempts: Some(
            "SELECT id AS execution_id, 500 + n AS status_code, timestamp '2027-01-02' - n * interval '1s' AS \
             started_at FROM unnest($1) id, generate_series(1, 2) n"
                .into(),
        ),
        gauges: Vec::new(),
    };
    let (database, id) = (Database::connect(&url(), Reach::Loopback).await.unwrap(), "it's a \"value\", {1}");
    let found = database.executions(&queries, &[id, "b"], Moment::default()).await.unwrap();
    let stored = &found[id].0;
    assert_eq!((found.len(), stored.status.as_deref()), (2, Some("done")));
    assert_eq!(stored.claimed_at.unwrap().to_string(), "2027-01-02T02:04:05.000006000Z");
    assert_eq!(stored.attempts.iter().map(|it| it.status_code).collect::<Vec<_>>(), [Some(502), Some(501)]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL with TLS at LOADLINE_TEST_POSTGRES_URL"]
async fn tls_is_used_when_the_url_requires_it() {
    let mut url: url::Url = url().parse().unwrap();
    url.query_pairs_mut().append_pair("sslmode", "require");
    let database = Database::connect(url.as_str(), Reach::Loopback).await.unwrap();
    let encrypted = database.number("SELECT ssl::int FROM pg_stat_ssl WHERE pid = pg_backend_pid()").await;
    assert_eq!(encrypted.unwrap(), Some(1.0));
}
