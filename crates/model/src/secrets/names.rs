//! Decides from the name of an option, a variable or a header whether its value is a secret.

/// These words name a secret wherever they stand in a name.
const SECRET_WORDS: &str =
    "password passwords passwd passphrase secret secrets credential credentials authorization";

/// These words often have another meaning, so they count only as the last word of a name, or after
/// one of the `SECRET_QUALIFIERS`.
const AMBIGUOUS_WORDS: &str = "token key pass pwd pw auth cookie jwt pat creds bearer";

/// These usually name a count, so they count only after one of the `SECRET_QUALIFIERS`.
const PLURALS: &str = "tokens keys";

/// These make an ambiguous word certain, as in `api_key` or `HF_TOKEN`.
const SECRET_QUALIFIERS: &str = "api access auth o private secret session refresh bearer license \
    encryption signing account require store key db hf hub wandb github gitlab mfa otp";

/// These give an ambiguous word its other meaning, as in `eos_token` or `sort_key`.
const HARMLESS_QUALIFIERS: &str = "bos eos eot eod pad padding unk mask sep cls stop start end \
    special placeholder initializer blank max min num n per first last next new top image audio \
    video text input output label target source prompt answer response content json column field \
    sort group cache partition primary metric monitor state index public forward backward single \
    multi";

/// A name that ends in one of these says something about a secret, as `password_file` does.
const DESCRIPTIVE_WORDS: &str = "file files path dir directory name names env var stdin fd type \
    method mode length len size count limit header prefix column field url uri endpoint ttl \
    timeout expiry lifetime provider store backend prompt required enabled";

/// How the tokens of widely used services start.
const TOKEN_PREFIXES: &str =
    "hf_ sk- ghp_ gho_ ghs_ ghu_ github_pat_ glpat- xoxb- xoxp- nvapi- wandb_v1_ AIza eyJ xpulse_";

/// No option or file name has this many letters and digits in a row, and a token does.
const MIN_RANDOM_RUN: usize = 20;

const MAX_COUNT_DIGITS: usize = 6;

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

pub(super) fn names_a_secret(name: &str) -> bool {
    let words = split_words(name);
    let Some(last) = words.last() else { return false };
    // A switch such as `--no-auth` takes no value.
    if words[0] == "no" || is_in(DESCRIPTIVE_WORDS, last) {
        return false;
    }
    words.iter().enumerate().any(|(position, word)| {
        let previous = position.checked_sub(1).map_or("", |previous| &words[previous]);
        let is_ambiguous = is_in(AMBIGUOUS_WORDS, word);
        let is_plural = is_in(PLURALS, word);
        let is_last = matches!(&words[position + 1..], [] | [_] if word == last || last == "value");
        is_in(SECRET_WORDS, word)
            || (is_ambiguous || is_plural) && is_in(SECRET_QUALIFIERS, previous)
            || is_ambiguous && is_last && !is_in(HARMLESS_QUALIFIERS, previous)
    })
}

/// `--primary-key` and `--source-token` can mean either, so their values decide.
pub(super) fn may_name_a_secret(name: &str) -> bool {
    split_words(name)
        .last()
        .is_some_and(|last| is_in(AMBIGUOUS_WORDS, last) || is_in(PLURALS, last))
}

/// Whether this is a count of tokens, as in `--gen-token 128`, and not a token.
pub(super) fn is_count(name: &str, value: &str) -> bool {
    let is_short_number =
        value.len() <= MAX_COUNT_DIGITS && value.parse::<u32>().is_ok_and(|count| count > 0);
    is_short_number
        && matches!(&split_words(name)[..], [.., qualifier, last] if last == "token"
            && !is_in(SECRET_QUALIFIERS, qualifier) && !is_in(SECRET_WORDS, qualifier))
}

pub(super) fn looks_random(value: &str) -> bool {
    value.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| run.len() >= MIN_RANDOM_RUN)
}

/// A signed URL grants access to whoever has its signature.
pub(super) fn names_a_signature(parameter: &str) -> bool {
    split_words(parameter).last().is_some_and(|word| word == "sig" || word == "signature")
}

pub(super) fn is_known_token(word: &str) -> bool {
    word.len() > MIN_RANDOM_RUN
        && TOKEN_PREFIXES
            .split(' ')
            .any(|prefix| word.strip_prefix(prefix).is_some_and(looks_random))
}

/// The words of `--hf-token`, `HF_TOKEN_2`, `hfToken` or `hftoken`, in lower case.
fn split_words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower_case = false;
    for character in name.chars() {
        if after_lower_case && character.is_ascii_uppercase() {
            spaced.push(' ');
        }
        after_lower_case = character.is_ascii_lowercase();
        spaced.push(if character.is_ascii_alphabetic() { character } else { ' ' });
    }
    spaced.make_ascii_lowercase();
    let parts = spaced.split_whitespace().flat_map(split_compound);
    parts.filter(|part| !part.is_empty()).map(String::from).collect()
}

/// Splits `pgpassword` and `apikey`, but not `monkey` or `bypass`.
fn split_compound(word: &str) -> [&str; 2] {
    let split = |ending: &str| {
        let start = word.strip_suffix(ending)?;
        let is_compound =
            ending == "token" || is_in(SECRET_WORDS, ending) || is_in(SECRET_QUALIFIERS, start);
        is_compound.then(|| [start, &word[start.len()..]])
    };
    SECRET_WORDS.split(' ').chain(AMBIGUOUS_WORDS.split(' ')).find_map(split).unwrap_or(["", word])
}
