use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use loadline_net::{Client, Connections, Network, Reach};

use crate::{client, get, run, server::*};

/// A network in which every name has the addresses in `current`.
fn named(current: &Arc<Mutex<Vec<SocketAddr>>>, settings: Connections) -> Arc<Network> {
    let current = current.clone();
    Arc::new(
        Network::new(settings, Reach::Loopback).with_lookup(move |_, _| Ok(current.lock().expect("no panic").clone())),
    )
}

#[test]
fn connections_spread_over_a_names_addresses_and_follow_them() {
    run(async {
        let mut servers = Vec::new();
        for _ in 0..3 {
            servers.push(listen(|stream, _| describe(stream)).await);
        }
        let current = Arc::new(Mutex::new(vec![servers[0].address, servers[1].address]));
        let spreading = Client::new(named(&current, Connections { max_requests: Some(1), ..Connections::default() }));
        for _ in 0..10 {
            get(&spreading, "http://shop.test/").await.unwrap();
        }
        assert_eq!([0, 1, 2].map(|server| servers[server].connections.get()), [5, 5, 0]);

        let network = named(&current, Connections::default());
        let keeping = Client::new(network.clone());
        get(&keeping, "http://shop.test/").await.unwrap();
        *current.lock().unwrap() = vec![servers[2].address];
        let mut pace = tokio::time::interval(Duration::from_millis(50));
        while servers[2].connections.get() == 0 {
            pace.tick().await;
            get(&keeping, "http://shop.test/").await.unwrap();
        }
        assert!(network.addresses().len() == 2 && network.addresses().contains(&servers[2].address));
    });
}

#[test]
fn a_name_whose_first_address_refuses_is_reached_at_its_next() {
    run(async {
        let server = listen(|stream, _| describe(stream)).await;
        let current = Arc::new(Mutex::new(vec![([127, 0, 0, 1], 1).into(), server.address]));
        assert!(get(&Client::new(named(&current, Connections::default())), "http://shop.test/").await.is_ok());
        assert_eq!(
            get(&client(Connections::default()), "http://127.0.0.1:1/").await.unwrap_err(),
            "connection_refused"
        );
    });
}

#[test]
fn resolve_pins_an_address_and_keeps_the_name() {
    run(async {
        let port = listen(|stream, _| describe(stream)).await.address.port();
        let resolve = vec![format!("shop.test:{port}:127.0.0.1").parse().unwrap()];
        let client = client(Connections { resolve, ..Connections::default() });
        assert_eq!(get(&client, &format!("http://shop.test:{port}/")).await.unwrap(), "HTTP/1.1 shop.test 0");
    });
}

#[test]
#[ignore = "needs IPv6 on loopback"]
fn ipv6_literals_are_reached() {
    run(async {
        let server = listen_on("[::1]:0", |stream, _| describe(stream)).await;
        assert!(get(&client(Connections::default()), &server.url).await.is_ok());
    });
}
