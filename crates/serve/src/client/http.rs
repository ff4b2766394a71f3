//! One GET, over TCP, TLS or a Unix socket. It follows no redirect and uses no proxy.

use std::error::Error;
use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use xpulse_model::mask_secrets;

pub(super) type Fault = Box<dyn Error + Send + Sync>;

/// An answer whose status is not a success.
#[derive(Debug)]
pub(super) struct Refusal {
    status: StatusCode,
    text: String,
}

impl Refusal {
    /// Any other server may answer 404 too, and that is a failure.
    pub(super) fn says_no_history(&self) -> bool {
        self.status == StatusCode::NOT_FOUND && self.text == crate::NO_HISTORY
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}: {:.200}", self.status, self.text)
    }
}

impl Error for Refusal {}

#[derive(Clone, Default)]
pub struct Credentials {
    token: Option<String>,
    authorities: Option<PathBuf>,
    tls: Arc<OnceLock<Result<TlsConnector, String>>>,
}

impl Credentials {
    pub fn new(token: Option<String>, authorities: Option<PathBuf>) -> Self {
        Self { token, authorities, tls: Arc::default() }
    }

    /// An agent's token is nobody else's business.
    pub(super) fn without_token(&self) -> Self {
        Self { token: None, ..self.clone() }
    }
}

#[derive(Clone)]
pub(super) enum Endpoint {
    Url { is_secure: bool, host: String, port: u16, path: String, credentials: Credentials },
    Socket(PathBuf),
}

impl Endpoint {
    /// With no scheme it is `http`, on `bare_port` unless it names one.
    pub(super) fn parse(
        text: &str,
        bare_port: u16,
        credentials: &Credentials,
    ) -> Result<Self, String> {
        let wrong = || {
            let text = mask_secrets(text);
            format!("'{text}' is not an address such as gpu-17:9470 or https://gpu-17:9470")
        };
        let uri: Uri =
            if text.contains("://") { text.parse() } else { format!("http://{text}").parse() }
                .map_err(|_| wrong())?;
        let is_secure =
            uri.scheme_str().filter(|it| ["http", "https"].contains(it)).ok_or_else(wrong)?
                == "https";
        let (authority, host) =
            uri.authority().zip(uri.host()).filter(|it| !it.1.is_empty()).ok_or_else(wrong)?;
        let port = match authority.as_str().strip_prefix(host).ok_or_else(wrong)? {
            "" if bare_port == crate::DEFAULT_PORT || !text.contains("://") => bare_port,
            "" if is_secure => 443,
            "" => 80,
            _ => uri.port_u16().ok_or_else(wrong)?,
        };
        Ok(Self::Url {
            is_secure,
            host: host.into(),
            port,
            path: uri.path().trim_end_matches('/').into(),
            credentials: credentials.clone(),
        })
    }

    pub(super) async fn open(&self, target: &str) -> Result<Incoming, Fault> {
        let response = match self {
            Self::Socket(path) => {
                send(connect_locally(path).await?.0, Request::get(target).header(HOST, "localhost"))
                    .await?
            }
            Self::Url { is_secure, host, port, path, credentials } => {
                let (mut request, name) = (
                    Request::get(format!("{path}{target}")).header(HOST, format!("{host}:{port}")),
                    host.trim_matches(['[', ']']),
                );
                let is_private = *is_secure
                    || name == "localhost"
                    || name.parse::<IpAddr>().is_ok_and(|it| it.is_loopback());
                if let Some(token) = credentials.token.as_ref().filter(|_| is_private) {
                    request = request.header(AUTHORIZATION, format!("Bearer {token}"));
                }
                let stream = TcpStream::connect((name, *port)).await?;
                stream.set_nodelay(true)?;
                if *is_secure {
                    let tls = credentials
                        .tls
                        .get_or_init(|| {
                            crate::tls::connector(credentials.authorities.as_deref())
                                .map_err(|it| it.to_string())
                        })
                        .clone()?;
                    send(tls.connect(name.to_owned().try_into()?, stream).await?, request).await?
                } else {
                    send(stream, request).await?
                }
            }
        };
        match response.status() {
            status if status.is_success() => Ok(response.into_body()),
            status => {
                let text = read(response.into_body(), 4096).await.unwrap_or_default();
                Err(Refusal { status, text: String::from_utf8_lossy(&text).trim().into() }.into())
            }
        }
    }

    pub(super) async fn get(&self, target: &str, most_bytes: usize) -> Result<Bytes, Fault> {
        read(self.open(target).await?, most_bytes).await
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Socket(path) => path.display().fmt(formatter),
            Self::Url { is_secure, host, port, path, .. } => {
                write!(formatter, "http{}://{host}:{port}{path}", if *is_secure { "s" } else { "" })
            }
        }
    }
}

async fn read(body: Incoming, most_bytes: usize) -> Result<Bytes, Fault> {
    Ok(Limited::new(body, most_bytes).collect().await?.to_bytes())
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: hyper::http::request::Builder,
) -> Result<Response<Incoming>, Fault> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request.body(Empty::<Bytes>::new())?).await?)
}

/// Returns the agent's PID too. The agent must be root, or whom root gave the socket's folder to.
pub(super) async fn connect_locally(socket: &Path) -> Result<(UnixStream, Option<i32>), Fault> {
    let stream = UnixStream::connect(socket).await?;
    let (peer, own) = (stream.peer_cred()?, rustix::process::geteuid().as_raw());
    let folders: Vec<_> =
        socket.ancestors().skip(1).take(2).map(fs::metadata).collect::<Result<_, _>>()?;
    let is_sound = matches!(&folders[..], [folder, above] if (folder.mode() | above.mode()) & 0o022 == 0
        && [0, own].contains(&above.uid())
        && [0, folder.uid()].contains(&peer.uid()));
    if is_sound {
        Ok((stream, peer.pid()))
    } else {
        Err("its folder can be written by others, or is not its agent's own".into())
    }
}
