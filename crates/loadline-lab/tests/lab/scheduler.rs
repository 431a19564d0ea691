//! The scheduler, as real processes on a real database.

/// Makes two tests of each `async fn(Rig)`, one for each database.
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test]
            fn $test() {
                super::Rig::run(None, super::$test);
            })*
        }
        mod postgres {
            $(#[test]
            #[ignore = "needs PostgreSQL"]
            fn $test() {
                let server = std::env::var("LOADLINE_TEST_POSTGRES_URL").expect("set LOADLINE_TEST_POSTGRES_URL");
                super::Rig::run(Some(server), super::$test);
            })*
        }
    };
}

mod api;
mod defects;
mod delivery;
mod faults;
mod rig;
