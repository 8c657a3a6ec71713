// The `TS_*` variables, as entries.
import { suggest } from '../formats/suggest.js'
import type { Entry } from './entries.js'
import { knownKeys } from './inert-keys.js'
import { type Note, trueOrFalse } from './values.js'

const protocolVariable = 'TS_OPEN_INFERENCE_PROTOCOL'

const irregularVariables: Readonly<Record<string, string>> = {
  TS_TOKEN_EXPIRATION_TIME_MIN: 'token_expiration_min',
}

/** The `TS_*` variables that have a value, under the keys that they set. */
function readVariables(env: NodeJS.ProcessEnv): Entry[] {
  return Object.entries(env).flatMap(([name, raw = '']) => {
    const value = raw.trim()
    if (!name.startsWith('TS_') || name === 'TS_CONFIG_FILE' || value === '') return []
    const whole = name.toLowerCase()
    const key = irregularVariables[name] ?? (knownKeys.includes(whole) ? whole : whole.slice(3))
    if (name !== protocolVariable) return [{ key, value, origin: name }]
    // KServe gives it the name of a protocol.
    return [{ key, value: String(/^(oip|true)$/i.test(value)), origin: name }]
  })
}

/** As in TorchServe, a config file must opt in to variables, and again to `TS_ALLOWED_URLS`. */
export function admitVariables(
  input: { readonly file: string | undefined; readonly env: NodeJS.ProcessEnv },
  written: readonly Entry[],
  notes: Note[],
): Entry[] {
  const isOn = (key: string): boolean =>
    trueOrFalse.parse(written.findLast((entry) => entry.key === key)?.value) === true
  const missingSwitch = (key: string): string | undefined => {
    // Passing these over could leave a server open that its operator believes closed.
    if (key === 'inference_keys' || key === 'management_keys') return undefined
    // It holds a password, so it comes from a secret and not from the file.
    if (key === 'job_store') return undefined
    if (input.file !== undefined && !isOn('enable_envvars_config')) return 'enable_envvars_config'
    if (key === 'allowed_urls' && !isOn('use_env_allowed_urls')) return 'use_env_allowed_urls'
    return undefined
  }
  return readVariables(input.env).filter(({ key, origin }) => {
    // Other programs use the prefix too: ts-node and Tailscale, for two.
    if (suggest(key, knownKeys) === undefined) return false
    if (origin === protocolVariable) return true
    const missing = missingSwitch(key)
    if (missing === undefined) return true
    notes.push({ level: 'warn', message: `${origin} is not read without ${missing}=true.` })
    return false
  })
}
