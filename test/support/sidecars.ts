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

const APPENDED = {
  "openai-compatibility": "/chat/completions",
  "claude-api-key": "/v1/messages?beta=true",
  "codex-api-key": "/responses",
};

export function viaCliProxy(config, requested) {
  for (const [section, appended] of Object.entries(APPENDED)) {
    for (const entry of config[section]) {
      const model = entry.models.find(({ alias }) => `${entry.prefix}/${alias}` === requested);
      if (!model) continue;
      const url = entry["base-url"] + appended;
      const key = entry["api-key"] ?? entry["api-key-entries"][0]?.["api-key"];
      const isAnthropic = section === "claude-api-key" && new URL(url).origin === "https://api.anthropic.com";
      return {
        url,
        auth: key && (isAnthropic ? `x-api-key: ${key}` : `authorization: Bearer ${key}`),
        model: model.name,
      };
    }
  }
  throw new Error(`${requested} is not served`);
}
