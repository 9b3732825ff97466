//! A bare tonic server, whose unary call does no work: the floor for `bench/serving.py`.

fn main() -> anyhow::Result<()> {
    let address = std::env::args().nth(1).unwrap_or_default().parse()?;
    let server =
        tonic::transport::Server::builder().add_service(tonic_health::server::health_reporter().1);
    Ok(sidewire_service::threads(1)?.block_on(server.serve(address))?)
}
