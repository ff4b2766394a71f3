use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::mask_secrets;

/// `|` separates arguments, and `§` stands for the secret.
const WITH_SECRETS: &[&str] = &[
    "python|train.py|--hf-token=§|--lr|3",
    "python|--password|§|data",
    "python|--api_key|§",
    "python|--apiKey=§|--apikey|§|-token|§|--ServerApp.token=§",
    "env|HF_TOKEN=§|PGPASSWORD=§|AWS_SECRET_ACCESS_KEY=§|API_KEY_2=§|HF_TOKEN_WRITE=§|python",
    "python|wandb.key=§|+db.password=§|lr=3",
    "java|-Ddb.password=§|-jar|x.jar",
    "redis-server|--requirepass|§",
    "sh|-c|TOKEN=§ python x.py --password § --lr 3; echo done",
    "bash|-lc|export SECRET=§; run",
    "curl|-H|Authorization: Bearer §|-H|X-Api-Key: §|https://host/",
    "sh|-c|curl -H \"Authorization: Basic §\" https://host/",
    "python|--header|Bearer §",
    "python|--config|{\"api_key\": \"§\", \"max_tokens\": 512}",
    "python|--config={'password':'§','lr':3}",
    "sh|-c|run \"{\\\"token\\\": \\\"§\\\"}\" x",
    "python|--db|postgres://u:§@db/x|redis://:§@cache:6379",
    "pip|install|git+https://§@host/a/b@main",
    "python|--dsn|u:§@tcp(db)/x",
    "python|--dsn|host=db password=§ user=u",
    "python|https://host/data?access_token=§&page=2|https://host/x?v=1&X-Amz-Signature=§",
    "sshpass|-p|§|ssh|-p|22|host",
    "/usr/bin/mysql|-uroot|-p§|db",
    "docker|login|-u|me|-p|§",
    "curl|-u|§|https://host/",
    "sh|-c|wandb login § && python x.py",
];

const WITHOUT_SECRETS: &[&str] = &[
    "python|--max-tokens|512|--max_new_tokens=512|--tokens|5|--max-token|512",
    "python|--tokenizer|gpt2|--tokenizer_name=gpt2|--token-budget|40|--pad-token-id|50256",
    "python|--eos_token|</s>|--placeholder_token=<cat>|--time-per-token|50",
    "python|--key-column|id|--sort-key|loss|--num_key_value_heads|32|--keyframes|12|--monkey|yes",
    "python|--password-file|/etc/pw|--token-path=/x|--api-key-env|NAME|--bypass|cache",
    "python|--use-auth-token|--model|gpt2|--no-auth|data|use_auth_token=True",
    "python|--gen-token|128|--batch-token=4096",
    "ffmpeg|-pass|2|-i|in.mp4",
    "server|-p|8080|-u|me|--author|me",
    "sh|-c|mysql db; mkdir -p out",
    "env|PWD=/home/ml|TOKENIZERS_PARALLELISM=yes|python",
    "git|ssh://git@host/x|https://host:8080/a@b|hf://datasets/x@main|http://[::a]:80/a@b",
    "docker|run|-v|/run/secret:/secret|image:1.0@sha256:abc",
    "python|--prompt|the key to the password is here|hf_hub_download_timeout_seconds",
];

#[test]
fn secrets_are_masked_and_the_rest_is_kept() {
    for case in WITH_SECRETS {
        let command = case.replace('§', "s3cr3T");
        let expected = case.replace('§', "***");
        for separator in ["\0", " "] {
            assert_eq!(mask_secrets(&command.replace('|', separator)), expected.replace('|', " "));
        }
    }
}

#[test]
fn options_that_only_look_similar_are_kept() {
    for case in WITHOUT_SECRETS {
        for separator in ["\0", " "] {
            assert_eq!(mask_secrets(&case.replace('|', separator)), case.replace('|', " "));
        }
    }
}

#[test]
fn a_secret_is_masked_whole_whatever_it_holds() {
    for (command, expected) in [
        ("x\0--password\0two words\0y", "x --password *** y"),
        ("x\0--password=two words\0y", "x --password=*** y"),
        ("x\0--token\0-Xy3z\0y", "x --token *** y"),
        ("sh\0-c\0x --password 'two words' y", "sh -c x --password *** y"),
        ("sh\0-c\0KEY=\"a \\\" b\" y", "sh -c KEY=*** y"),
        ("sh\0-c\0x --password two\\ words y", "sh -c x --password *** y"),
        ("sh\0-c\0x --password \\\n  word y", "sh -c x --password \\\n  *** y"),
        ("x --token 1234 --mfa-token 123456", "x --token *** --mfa-token ***"),
        ("x --password a&b;c y", "x --password *** y"),
        ("x postgres://u:p@ss:w@db y", "x postgres://u:***@db y"),
        ("x s3://u:ab/cd+e@bucket/x y", "x s3://u:***@bucket/x y"),
        (&format!("x -t hf_{} y", "aB3".repeat(11)), "x -t *** y"),
    ] {
        assert_eq!(mask_secrets(command), expected);
    }
}

#[test]
fn an_ambiguous_option_is_masked_only_if_its_value_looks_random() {
    for form in ["--primary-key=§", "--source-token\0§", "--tokens=§", "{\"cache_key\": \"§\"}"]
    {
        let with = |value: &str| format!("x\0{form}\0y").replace('§', value);
        assert_eq!(mask_secrets(&with(&"aB3".repeat(8))), with("***").replace('\0', " "));
        assert_eq!(mask_secrets(&with("user_id")), with("user_id").replace('\0', " "));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_secret_is_masked_in_every_form_and_masking_again_changes_nothing(
        secret in "[A-Z][a-zA-Z0-9_+=é!-]{5,30}",
        case in proptest::sample::select(WITH_SECRETS),
    ) {
        let masked = mask_secrets(&case.replace('|', "\0").replace('§', &secret));
        prop_assert_eq!(&masked, &case.replace('|', " ").replace('§', "***"));
        prop_assert_eq!(&mask_secrets(&masked), &masked);
    }

    #[test]
    fn no_text_before_a_secret_argument_can_unmask_it(
        noise in "(--token|key|Bearer|curl|-u|http://|[=:@/?&;'\"\\\\ \0é]|a){0,30}",
    ) {
        mask_secrets(&noise);
        let masked = mask_secrets(&format!("{noise}\0--password\0s3cr3T"));
        prop_assert!(masked.ends_with(" ***"), "{masked}");
    }
}
