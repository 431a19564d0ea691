use crate::{
    command::*,
    stub::{Stub, response},
};

#[test]
fn it_sends_once_and_shows_the_exchange_without_credentials_or_escapes() {
    let server = Stub::always(201, "made \u{1b}[2J");
    let ended = loadline(&format!("probe {}/orders -d item=1 -u me:hush --expect-body made", server.url)).exits(0);
    let ended =
        ended.says("> POST").says("item=1").says("< HTTP/1.1 201").says("first byte").says("authorization: [hidden]");
    assert!(!ended.stdout.contains('\u{1b}') && ended.runs().is_empty());
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn checks_decide_success() {
    let server = Stub::always(404, "no such page");
    loadline(&format!("probe {}", server.url)).exits(4).says("http_404");
    loadline(&format!("probe {} --expect-status 404 --expect-body such", server.url)).exits(0);
    loadline(&format!("probe {} --expect-status 4xx --expect-body welcome", server.url)).exits(4).says("check_body");
}

#[test]
fn a_redirect_fails_unless_it_is_followed_or_expected() {
    let server = Stub::start(|_, request| match request.split(' ').nth(1) {
        Some("/login") => response(200, "", "sign in"),
        Some("/loop") => response(307, "location: /loop\r\n", ""),
        _ => response(302, "location: /login\r\n", ""),
    });
    loadline(&format!("probe {}", server.url)).exits(4).says("-L").says("--expect-status");
    loadline(&format!("probe {} -L", server.url)).exits(0).says("sign in");
    loadline(&format!("probe {} --expect-status 302", server.url)).exits(0);
    loadline(&format!("probe {}/loop -L", server.url)).exits(4).says("too_many_redirects");
}
