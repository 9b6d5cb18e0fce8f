# Sourced from the checkout's root. Sets SHAPELINE_ENGINE, unless it is given, and names the images.
if [ -z "${SHAPELINE_ENGINE:-}" ]; then
    # A Docker client with no engine behind it is common, so each is asked, not just looked for.
    if docker info >/dev/null 2>&1; then
        SHAPELINE_ENGINE=docker
    elif podman info >/dev/null 2>&1; then
        SHAPELINE_ENGINE=podman
    else
        echo "No container engine answers. Start Docker, or install podman." >&2
        exit 2
    fi
fi

image_of() {
    version=$(sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
    case $1 in
        cpu) echo "${IMAGE:-shapeline}:$version" ;;
        *) echo "${IMAGE:-shapeline}:$version-$1" ;;
    esac
}
