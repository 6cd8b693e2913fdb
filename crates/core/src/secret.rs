//! Tells secrets from other text: by the name that they go under, or by their shape.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex, RegexBuilder};

/// The last word of a name whose value is secret, whatever it looks like.
const SECRET_NAMES: &str = r"(password|passwd|pwd|passphrase|secret|credentials?|authorization|cookie|webhook|token|(api|access|secret|private|license|account|auth|wandb|comet|openai|hf)[-_]?key(s|[-_]?id)?)([-_]?(url|value))?$|(^|[-_.])((db)?(pass|pw)|auth|pat|sig|signature|creds|jwt|bearer)$";
/// In training, these are about the model's tokens.
const MODEL_TOKENS: &str = r"(^|[-_.])(pad|eos|bos|unk|sep|cls|mask|start|end|stop|special|per|max|min|num|next|first|last|class|image|placeholder|initializer)[-_]?token$";
/// In each, the group is the secret.
const SHAPES: [&str; 7] = [
    // A port and then a path is no password.
    r"://[^\s:/]*:(\d+|\d*[^\d\s/]\S*)@",
    r#"(?:^|[\s='"])[\w.-]+:([^\s/@:]+)@(?:tcp\(|[\w.-]+(?:/|:\d{2,5}\b))"#,
    r"\b((?:hf_|api_org_|gh[pousr]_|AKIA|ASIA)[A-Za-z0-9]{16,}|(?:sk-|github_pat_|glpat-|xox[a-z]-|AIza|wandb_v1_|eyJ)[\w.-]{16,})",
    r"://([\w.~-]{20,})@",
    r"\b(?:Bearer|Basic) ([\w.~+/=-]{12,})",
    r"(?:hooks\.slack\.com/\w+/|/api/webhooks/|api\.telegram\.org/bot)([\w/:-]{16,})",
    r#"(?i:api_?key|access_key|password)["']?(?:=|: *)["']?(\w[^\s"'&;\\]{7,})"#,
];
/// `NAME=`, `NAME: `, `"NAME": ` or `--NAME `.
const NAMED: &str = r#"([\w.-]+)\\?["']?(?:=| = |: *)|(--?\w[\w.-]*) +"#;
const VALUE: &str =
    r#"^(?:\\"([^"\\]*)|"([^"]*)|'([^']*)|(?:(?i:bearer|basic|token) )?([^\s"'&;]+))"#;

fn regex(pattern: &str) -> Regex {
    let regex = RegexBuilder::new(pattern).unicode(false).build();
    regex.expect("the tests compile every pattern")
}

/// Whether a value is too long and too odd to be there by chance.
pub fn looks_generated(value: &str) -> bool {
    value.len() >= 16 && value.contains(|c: char| c.is_ascii_digit() || c == ':')
}

/// A placeholder, a mask, or what a shell will expand.
fn is_stand_in(value: &[u8]) -> bool {
    static FORMS: LazyLock<Regex> =
        LazyLock::new(|| regex(r"^(\*\*\*|\{env:|\$\(|\$?\{.*\}$|\$[A-Z_]+$)"));
    FORMS.is_match(value)
}

fn is_secret(name: &str, value: &str) -> bool {
    static NAMES: LazyLock<[Regex; 2]> = LazyLock::new(|| [SECRET_NAMES, MODEL_TOKENS].map(regex));
    let name = name.to_lowercase();
    let [secret, of_model] = NAMES.each_ref().map(|it| it.is_match(name.as_bytes()));
    // A key may be a column's, unless it looks like none.
    let is_key = name.ends_with("key") && looks_generated(value);
    let is_login = ["keys", "tokens", "secrets", "login", "wandb"]
        .iter()
        .any(|it| name.ends_with(it))
        && looks_generated(value)
        && value.chars().all(|c| c.is_ascii_alphanumeric());
    let is_named = secret && !of_model || is_key || is_login;
    let is_switch = ["true", "false", "none", "null"].contains(&&*value.to_lowercase());
    is_named
        && value.len() > 2
        && !is_switch
        && !is_stand_in(value.as_bytes())
        && !value.starts_with("--")
}

fn group(found: Captures) -> Option<Range<usize>> {
    found.iter().flatten().last().map(|it| it.range())
}

/// The secrets that cannot be mistaken. In a log, `forward pass: 0.12` would be one by its name.
pub fn find_by_shape(text: &[u8]) -> Vec<Range<usize>> {
    static FINDERS: LazyLock<[Regex; 7]> = LazyLock::new(|| SHAPES.map(regex));
    let shaped = FINDERS.iter().flat_map(|it| it.captures_iter(text));
    let places = shaped.filter_map(group);
    places
        .filter(|at| !is_stand_in(&text[at.clone()]))
        .collect()
}

/// Where the secrets of a text are. The places may overlap.
pub fn find(text: &str) -> Vec<Range<usize>> {
    static FINDERS: LazyLock<[Regex; 2]> = LazyLock::new(|| [NAMED, VALUE].map(regex));
    let [named, value] = &*FINDERS;
    let mut places = find_by_shape(text.as_bytes());
    for found in named.captures_iter(text.as_bytes()) {
        let end = found.get_match().end();
        if let Some(name) = group(found)
            && let Some(at) = value.captures(&text.as_bytes()[end..]).and_then(group)
            && is_secret(&text[name], &text[end..][at.clone()])
        {
            places.push(end + at.start..end + at.end);
        }
    }
    places
}

/// The secrets among a command's words. A value may be a word of its own, with any character in it.
pub fn in_command(words: &[String]) -> Vec<String> {
    let mut found = Vec::new();
    for (index, word) in words.iter().enumerate() {
        found.extend(find(word).into_iter().map(|at| word[at].to_owned()));
        let is_shell_text = index > 0 && words[index - 1] == "-c";
        let next = words.get(index + 1).map(|value| (&**word, &**value));
        if let Some((name, value)) = word.split_once('=').or(next)
            && !is_shell_text
            && !name.contains(char::is_whitespace)
            && (name.starts_with('-') || name.contains('.') || name.len() < word.len())
            && is_secret(name, value)
        {
            found.push(value.to_owned());
        }
    }
    found
}

/// Whether an environment variable holds a secret. A shorter value would be found in innocent text.
pub fn is_secret_variable(name: &str, value: &str) -> bool {
    static NAMES: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"(?i)secret|passw(or)?d|passphrase|credential|apikey|token(_|$)|(^|_)(keys?|auth|pass|pat|dsn|cookie)(_|$)",
        )
    });
    static LOGIN: LazyLock<Regex> = LazyLock::new(|| regex(SHAPES[0]));
    value.len() >= 8 && (NAMES.is_match(name.as_bytes()) || LOGIN.is_match(value.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(line: &str) -> Vec<String> {
        let mut found = in_command(&Vec::from_iter(line.split('|').map(String::from)));
        found.dedup();
        found
    }

    #[test]
    fn a_secret_is_found_by_its_name_or_its_shape() {
        const SECRET: &str = "s3same";
        for form in [
            "--hf-token|S",
            "--slack-webhook|S",
            "--hub_token=S",
            "--db-password|S",
            "db.password=S",
            "+wandb.api_key=S",
            "--apiKey|S",
            "--accessToken=S",
            "env|AWS_SECRET_ACCESS_KEY=S",
            "postgres://user:S@host/db",
            "--url=redis://:S@host:6379",
            "https://host/a?x=1&sig=S&y=2",
            "sh|-c|train --token S --lr 1",
            "sh|-c|PASSWORD='S' train",
            r#"{"user": "me", "password": "S"}"#,
            "Server=a;Pwd=S;Db=c",
            "-H|Authorization: Bearer S",
            "sh|-c|curl -H 'Authorization: token S'",
            "--db-pw|S",
            "--comet-key|S",
            "--opts|DB.PASSWORD|S|SOLVER.LR|1",
            "password = S",
            "postgres://me@corp.com:S@host/db",
            "--db=me:S@host:5432/db",
            "me:S@tcp(host:3306)/db",
            r#"{"a": "{\"token\": \"S\"}"}"#,
        ] {
            let line = regex(r"\bS\b").replace(form.as_bytes(), SECRET.as_bytes());
            assert_eq!(secrets(str::from_utf8(&line).unwrap()), [SECRET], "{form}");
        }
        assert_eq!(secrets("--password|it's a b").last().unwrap(), "it's a b");
        assert_eq!(secrets("mysql://me:p@ss/wörd@host"), ["p@ss/wörd"]);
        assert_eq!(secrets("hf_MadeUpMadeUpMadeUp"), ["hf_MadeUpMadeUpMadeUp"]);
        assert_eq!(secrets("--wandb|0123456789abcdef"), ["0123456789abcdef"]);
        assert_eq!(secrets("--password|$a1b2*"), ["$a1b2*"]);
        let hook = "https://hooks.slack.com/services/T0/B0/MadeUpMadeUp";
        assert_eq!(secrets(hook), ["T0/B0/MadeUpMadeUp"]);
        assert_eq!(secrets("--key|0123456789abcdef"), ["0123456789abcdef"]);
    }

    #[test]
    fn the_words_of_training_are_no_secrets() {
        let line = "--max-tokens|4096|--tokenizer|bert-base|--pad_token=<pad>|--eos-token|</s>|--label-key|target|--use_auth_token|true|--token|--lr|--author|someone|--num-passes=300|--token-file|a.txt|--bypass|layer1|--password|{env:X}|http://host:8080/a@b|hf_datasets_cache_folder_of_ours|task-specific-fine-tuning|-c|train --token=$HF_TOKEN --password $(cat pw) mysql://me:${PW}@db|secret|train.py|--wandb|resnet50-sweep-2024|image:v1@sha256:12ab|--ignore-keys|encoder.layer1.weight";
        assert_eq!(secrets(line), [""; 0]);
    }
}
