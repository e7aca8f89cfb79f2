//! Asks the container runtime about a pod, through the interface that the kubelet uses too.

use std::{collections::BTreeMap, error::Error, path::Path};

use bytes::{BufMut, Bytes};
use prost::Message;
use tokio::net::UnixStream;

const METHOD: &str = "http://localhost/runtime.v1.RuntimeService/ListPodSandbox";
/// The kubelet gives every sandbox this label.
const UID_LABEL: &str = "io.kubernetes.pod.uid";
/// gRPC puts a flag for compression and a length before each message.
const PREFIX_BYTES: usize = 5;
const LONGEST_ANSWER: usize = 4 << 20;

#[derive(Message)]
struct ListRequest {
    #[prost(message, optional, tag = "1")]
    filter: Option<SandboxFilter>,
}

#[derive(Message)]
struct SandboxFilter {
    #[prost(btree_map = "string, string", tag = "3")]
    label_selector: BTreeMap<String, String>,
}

#[derive(Message)]
struct ListResponse {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Sandbox>,
}

/// What the runtime holds for one pod.
#[derive(Message)]
pub(super) struct Sandbox {
    #[prost(message, required, tag = "2")]
    pub metadata: SandboxMetadata,
    /// The pod's own labels, and the kubelet's.
    #[prost(btree_map = "string, string", tag = "5")]
    pub labels: BTreeMap<String, String>,
}

#[derive(Message)]
pub(super) struct SandboxMetadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
}

/// Gives the sandbox of the pod `uid`, if the runtime at `socket` has one.
pub(super) async fn sandbox(socket: &Path, uid: &str) -> Result<Option<Sandbox>, Box<dyn Error>> {
    let (client, connection) = h2::client::handshake(UnixStream::connect(socket).await?).await?;
    tokio::spawn(connection);
    let head = http::Request::post(METHOD)
        .header("content-type", "application/grpc")
        .header("te", "trailers");
    let (response, mut stream) = client.ready().await?.send_request(head.body(())?, false)?;
    let label_selector = BTreeMap::from([(UID_LABEL.into(), uid.into())]);
    let request = ListRequest {
        filter: Some(SandboxFilter { label_selector }),
    };
    let mut framed = vec![0];
    framed.put_u32(request.encoded_len() as u32);
    request.encode(&mut framed)?;
    stream.send_data(Bytes::from(framed), true)?;

    let (head, mut body) = response.await?.into_parts();
    let mut answer = Vec::new();
    while let Some(chunk) = body.data().await.transpose()? {
        body.flow_control().release_capacity(chunk.len())?;
        answer.extend(chunk);
        if answer.len() > LONGEST_ANSWER {
            return Err("its answer is too long".into());
        }
    }
    // A refusal has no message, and gives its reason in the head.
    let refusal = || format!("it refused: {:?}", head.headers.get("grpc-message"));
    let message = answer.get(PREFIX_BYTES..).ok_or_else(refusal)?;
    Ok(ListResponse::decode(message)?.items.pop())
}
