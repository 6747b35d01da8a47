// What each sidecar would send upstream for a model name, worked out from its config alone.

export function viaBifrost(config, requested) {
  const [name, ...rest] = requested.split("/");
  const { keys, network_config, custom_provider_config: custom } = config.providers[name];
  const urls = Object.keys(custom.allowed_requests).map(
    (type) => network_config.base_url.replace(/\/+$/, "") + custom.request_path_overrides[type],
  );
  if (new Set(urls).size !== 1 || keys[0].models[0] !== "*") throw new Error(`${name} is misconfigured`);
  const auth = custom.base_provider_type === "anthropic" ? "x-api-key: KEY" : "authorization: Bearer KEY";
  return { url: urls[0], auth: custom.is_key_less ? undefined : auth, model: rest.join("/") };
}

export function viaCliProxy(config, requested) {
  // Version 8 reads the older list only if the newer one is absent.
  const newer = config["api-keys"]?.["openai-compatibility"];
  for (const entry of newer ?? config["openai-compatibility"]) {
    const model = entry.models.find(({ alias }) => `${entry.prefix}/${alias}` === requested);
    if (!model) continue;
    const key = entry[newer ? "keys" : "api-key-entries"][0]?.["api-key"];
    return {
      url: `${entry["base-url"]}/chat/completions`,
      auth: key && `authorization: Bearer ${key}`,
      model: model.name,
    };
  }
  throw new Error(`${requested} is not served`);
}
