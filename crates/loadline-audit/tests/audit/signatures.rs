//! The vectors that each scheme's owner or users publish, and the faults that other verifiers have had.

#![cfg(test)]

use std::time::Duration;

use http::HeaderMap;
use loadline_audit::Verifier;
use loadline_core::moment::Moment;
use loadline_history::Signature;
use loadline_plan::sender::Scheme;

#[derive(Clone)]
struct Vector {
    scheme: Scheme,
    secrets: Vec<&'static str>,
    at: u64,
    /// The signature's header is the first.
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

fn vector(scheme: &str, secret: &'static str, at: u64, headers: &[(&'static str, &str)], body: &[u8]) -> Vector {
    let own = || crate::receiver::sender(scheme).callback.scheme.unwrap();
    let headers = headers.iter().map(|(name, value)| (*name, (*value).to_owned())).collect();
    Vector { scheme: Scheme::named(scheme).unwrap_or_else(own), secrets: vec![secret], at, headers, body: body.into() }
}

impl Vector {
    fn verdict(&self) -> Signature {
        let headers: HeaderMap =
            self.headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let now = Moment::default() + Duration::from_secs(self.at);
        Verifier::new(&self.scheme, &self.secrets).unwrap().verify(&headers, &self.body, now)
    }

    fn but(&self, change: impl FnOnce(&mut Self)) -> Signature {
        let mut changed = self.clone();
        change(&mut changed);
        changed.verdict()
    }
}

fn standard() -> Vector {
    let headers = [
        ("Webhook-Signature", "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="),
        ("webhook-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"),
        ("webhook-timestamp", "1614265330"),
    ];
    let secret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
    vector("standard-webhooks", secret, 1_614_265_330, &headers, br#"{"test": 2432232314}"#)
}

fn stripe() -> Vector {
    let header = "t=1700000000,v1=38e139d9cda964169d7a35c040325a8afe4b0951ac39ad5b092f04cf3388ad25";
    vector("stripe", "whsec_dGVzdA==", 1_700_000_000, &[("Stripe-Signature", header)], br#"{"id":"evt_1"}"#)
}

fn vectors() -> Vec<Vector> {
    let github = |secret, hex: &str, body| {
        vector("github", secret, 0, &[("X-Hub-Signature-256", &format!("sha256={hex}"))], body)
    };
    let svix = [
        ("svix-signature", "v1,rAvfW3dJ/X/qxhsaXPOyyCGmRKsaKWcsNccKXlIktD0="),
        ("svix-id", "msg_loFOjxBNrRLzqYUf"),
        ("svix-timestamp", "1731705121"),
    ];
    let ping = br#"{"event_type":"ping","data":{"success":true}}"#;
    let shopify = [("X-Shopify-Hmac-SHA256", "/Redz4YXHLnSmmSN8grr5/Jl/Ua3d7yX3iWbjb8R8wo=")];
    let slack = [
        ("X-Slack-Signature", "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503"),
        ("X-Slack-Request-Timestamp", "1531420618"),
    ];
    let command = b"token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V&\
        channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text=&response_url=\
        https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN&trigger_id=\
        398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c";
    let invoice = serde_json::json!({"id": "evt_123", "object": "event", "account": "acct_123",
        "api_version": "2017-05-25", "created": 1_533_204_620, "data": {"object": {"id": "ii_123",
        "object": "invoiceitem", "amount": 1000, "currency": "usd", "customer": "cus_123", "date": 1_533_204_620,
        "description": "Test Invoice Item", "discountable": false, "invoice": "in_123", "livemode": false,
        "metadata": {}, "period": {"start": 1_533_204_620, "end": 1_533_204_620}, "proration": false, "quantity": 3}},
        "livemode": false, "pending_webhooks": 1, "request": {"id": "req_123",
        "idempotency_key": "idempotency-key-123"}, "type": "invoiceitem.created"});
    let invoiced =
        [("Stripe-Signature", "t=1533204620,v1=82216eca827bcb7b34b8055eb2d2d9e6bc13b9ac39ded14a61e69f70c565f53a")];
    let fire = br#"{"job_id":"dabd4f96-c73b-4019-9d79-4abe6d7a1edf","job_name":"demo","execution_id":"46629c50-357e-464c-ab69-8ef9f8272783","scheduled_at":"2027-01-02T06:47:50Z","fired_at":"2027-01-02T06:47:50Z"}"#;
    let fired = [("X-Cronlite-Signature", "745b801f67c47b0474cdf5a863939e8dadf52396260fd3c169ecc87d9ea78bbf")];
    // Test case 2 of RFC 2202 and of RFC 4231.
    let rfc = |algorithm: &str, hex| {
        let scheme = format!("{{header: mac, algorithm: {algorithm}}}");
        vector(&scheme, "Jefe", 0, &[("mac", hex)], b"what do ya want for nothing?")
    };
    vec![
        standard(),
        stripe(),
        vector("svix", "whsec_plJ3nmyCDGBKInavdOK15jsl", 1_731_705_121, &svix, ping),
        github(
            "It's a Secret to Everybody",
            "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
            b"Hello, World!",
        ),
        github("secret", "f81dcc8b1a17896a41bd26a41f712f1e244b740ce70498b2744b28d0298e87b7", b"\xff\xfe\0\x80\r\n"),
        github("secret", "f9e66e179b6747ae54108f82f8ade8b3c25d76fd30afde6c395822c530196169", b""),
        github(
            "secret",
            "56d6136444485acba292c97a995a14393cac81c66b8a6052ae999a4b03757715",
            "{ \"a\" :\t\"🎉\" }\n".as_bytes(),
        ),
        vector("shopify", "steffi", 0, &shopify, br#"{"foo":"bar"}"#),
        vector("slack", "8f742231b10e8888abcd99yyyzzz85a5", 1_531_420_618, &slack, command),
        vector("stripe", "webhook_secret", 1_533_204_620, &invoiced, format!("{invoice:#}\n").as_bytes()),
        vector("{header: X-CronLite-Signature}", "s3cret", 0, &fired, fire),
        rfc("sha1", "effcdf6ae5eb2fa2d27416d5f184df9c259a7c79"),
        rfc(
            "sha512",
            "164b7a7bfcf819e2e395fbe73b56e0a387bd64222e831fd610270cd7ea2505549758bf75c05a994a6d034f65f8f0e6fdcaeab1a\
             34d4a6b4b636e070a38bce737",
        ),
    ]
}

#[test]
fn every_vector_verifies_from_raw_bytes_and_no_changed_one_does() {
    for (number, vector) in vectors().iter().enumerate() {
        assert_eq!(vector.verdict(), Signature::Valid, "vector {number}");
        for byte in 0..vector.body.len() {
            assert_eq!(vector.but(|it| it.body[byte] ^= 1), Signature::Wrong);
        }
        assert_eq!(vector.but(|it| it.body.push(b'\n')), Signature::Wrong);
        assert_eq!(vector.but(|it| it.secrets = vec!["b3RoZXI"]), Signature::Wrong);
        assert_eq!(vector.but(|it| drop(it.headers.remove(0))), Signature::Missing);
        assert_eq!(vector.but(|it| it.headers[0].1.truncate(20)), Signature::Malformed);
    }
}

#[test]
fn a_timestamp_is_signed_and_must_be_near() {
    for vector in [standard(), stripe()] {
        assert_eq!(vector.but(|it| it.at += 300), Signature::Valid);
        assert_eq!([vector.but(|it| it.at += 301), vector.but(|it| it.at -= 301)], [Signature::Stale; 2]);
    }
    assert_eq!(standard().but(|it| it.headers[2].1 = "1614265331".into()), Signature::Wrong);
    assert_eq!(standard().but(|it| it.headers[2].1 = "today".into()), Signature::Malformed);
    assert_eq!(standard().but(|it| drop(it.headers.remove(1))), Signature::Missing);
}

#[test]
fn any_signature_by_any_secret_passes() {
    let (old, ed25519) = (format!("v1,{}=", "A".repeat(43)), format!("v1a,{}==", "A".repeat(86)));
    assert_eq!(standard().but(|it| it.headers[0].1 += &format!(" {old}")), Signature::Valid);
    assert_eq!(standard().but(|it| it.headers[0].1.insert_str(0, &format!("{ed25519} {old} "))), Signature::Valid);
    let others = format!("v0=ab,v1={},", "0".repeat(64));
    assert_eq!(stripe().but(|it| it.headers[0].1.insert_str(0, &others)), Signature::Valid);
    assert_eq!(standard().but(|it| it.secrets.insert(0, "whsec_b2xk")), Signature::Valid);
    assert_eq!(standard().but(|it| it.secrets.push("whsec_b2xk")), Signature::Valid);
}

#[test]
fn a_secret_needs_no_padding_and_may_not_be_empty() {
    let scheme = Scheme::named("standard-webhooks").unwrap();
    assert_eq!([scheme.key_of("whsec_dGVzdA"), scheme.key_of("dGVzdA==")], [Ok(b"test".into()), Ok(b"test".into())]);
    assert!(Verifier::new(&scheme, &["whsec_"]).is_err());
    assert!(Verifier::new(&Scheme::named("github").unwrap(), &[""]).is_err());
}
