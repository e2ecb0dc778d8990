fn main() -> color_eyre::Result<std::process::ExitCode> {
    rollcage::run()
}
