"""One S3 endpoint, in the three forms that the steps, Kubeflow's launcher and TensorBoard each need."""

from urllib.parse import parse_qsl, urlencode, urlsplit

from shapeline.components.lib.core.storage import Location
from shapeline.pipelines.spec.kubeflow import KubeflowOptions

_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
_REGION_VARIABLES = ("AWS_REGION", "AWS_DEFAULT_REGION")


def _first(variables: dict[str, str], names: tuple[str, ...]) -> str:
    return next((variables[name] for name in names if variables.get(name)), "")


def _from_secrets(options: KubeflowOptions) -> dict[str, dict[str, str]]:
    return {name: {"name": each.name, "key": key} for each in options.secrets for name, key in each.env.items()}


def endpoint_in(root: str) -> str:
    """Give the endpoint that a pipeline root's query names, if any."""
    query = dict(parse_qsl(urlsplit(root).query))
    endpoint = query.get("endpoint", "")
    if not endpoint or "://" in endpoint:
        return endpoint
    return f"{'http' if 'true' in (query.get('disable_https'), query.get('disableSSL')) else 'https'}://{endpoint}"


def steps_have_endpoint(options: KubeflowOptions) -> bool:
    return not {*step_variables(options), *_from_secrets(options)}.isdisjoint(_ENDPOINT_VARIABLES)


def step_variables(options: KubeflowOptions) -> dict[str, str]:
    """Give `kubeflow.env`, and the pipeline root's endpoint if the steps would have none."""
    endpoint = endpoint_in(options.pipeline_root or "")
    if endpoint and {*options.env, *_from_secrets(options)}.isdisjoint(_ENDPOINT_VARIABLES):
        return options.env | {"AWS_ENDPOINT_URL": endpoint}
    return options.env


def _endpoint(options: KubeflowOptions) -> str:
    endpoint = _first(step_variables(options), _ENDPOINT_VARIABLES)
    return endpoint if not endpoint or "://" in endpoint else f"https://{endpoint}"


def _region(options: KubeflowOptions) -> str:
    return _first(options.env, _REGION_VARIABLES) or "us-east-1"


def launcher_root(options: KubeflowOptions) -> str | None:
    """Give the pipeline root. Without a query the launcher would put the bucket in the endpoint's host name."""
    root, endpoint = options.pipeline_root, _endpoint(options)
    if not root or not root.startswith("s3://") or "?" in root or not endpoint:
        return root
    query = {"endpoint": endpoint, "region": _region(options), "use_path_style": "true"}
    if endpoint.startswith("http://"):
        query["disable_https"] = "true"
    return f"{root.rstrip('/')}?{urlencode(query, safe=':/')}"


def viewer_variables(options: KubeflowOptions) -> list[dict[str, object]]:
    """List the variables with which TensorBoard's pod reads S3. Secrets are named, and not copied."""
    values = {name: value for name, value in options.env.items() if name.startswith("AWS_")}
    if endpoint := _endpoint(options):
        address = urlsplit(endpoint)
        uses_https = "1" if address.scheme == "https" else "0"
        values |= {"S3_ENDPOINT": address.netloc, "S3_USE_HTTPS": uses_https, "AWS_REGION": _region(options)}
    secrets = {name: source for name, source in _from_secrets(options).items() if name.startswith("AWS_")}
    variables: dict[str, dict[str, object]] = {name: {"value": value} for name, value in values.items()}
    variables |= {name: {"valueFrom": {"secretKeyRef": source}} for name, source in secrets.items()}
    return [{"name": name, **content} for name, content in variables.items()]


def root_location(root: str) -> Location:
    """Give a pipeline root as this machine reads it. One with an endpoint of its own is never looked for on AWS."""
    folder = root.partition("?")[0]
    return Location(folder.replace("s3://", "minio://", 1) if endpoint_in(root) else folder)
