import { existsSync } from 'node:fs'
import { isAbsolute } from 'node:path'
import type { Entry } from './entries.js'
import type { Find } from './found-snapshot.js'
import { isServerKey, secretKeys, serverKeys } from './server-keys.js'
import type { Note } from './values.js'

/** What decides who may do what. Each start must be given these anew. */
const guardedKeys: readonly string[] = [
  ...secretKeys,
  'disable_token_authorization',
  'enable_model_api',
  'key_file',
  'allowed_hosts',
  'use_env_allowed_urls',
]

/** A snapshot's list of models stands for the first three, and a list may hold a URL's credentials. */
const perStartKeys = ['load_models', 'load_workflows', 'model_snapshot', 'no_config_snapshots']

/** Whether a snapshot may carry this key from one start to the next. */
export function isHeritable(key: string): boolean {
  return isServerKey(key) && !guardedKeys.includes(key) && !perStartKeys.includes(key)
}

/** The settings that a found snapshot adds: none beside a config file, and none that is set now. */
export function inheritSettings(
  { snapshot: { path }, entries }: Find,
  configFile: string | undefined,
  chosen: ReadonlyMap<string, Entry>,
  notes: Note[],
): Entry[] {
  const open = entries.filter(({ key, value }) => {
    const now = chosen.get(key)
    return value !== '' && (now === undefined || (now.origin === 'default' && now.value !== value))
  })
  const taken = configFile === undefined ? open.filter((it) => isUsable(it, entries, chosen)) : []
  const keysOf = (some: readonly Entry[]): string => some.map(({ key }) => key).join(', ')
  const settings =
    configFile === undefined
      ? `Settings taken from it: ${keysOf(taken) || 'none'}`
      : `The settings come from ${configFile} alone`
  notes.push({
    level: 'info',
    message: `Found the snapshot ${path}. ${settings}. Start with --ncs to leave it alone.`,
  })
  const withheld = open.filter(({ key }) => guardedKeys.includes(key))
  if (withheld.length > 0) {
    const message = `Not taken from ${path}: ${keysOf(withheld)}. Give security settings as flags, or in a config file.`
    notes.push({ level: 'warn', message })
  }
  return taken
}

function isUsable(
  { key, value }: Entry,
  entries: readonly Entry[],
  chosen: ReadonlyMap<string, Entry>,
): boolean {
  if (!isServerKey(key) || !isHeritable(key)) return false
  // TorchServe fills these two in by itself, so they may only be true of where it ran.
  if (key === 'python') return !isAbsolute(value) || existsSync(value)
  if (key === 'workflow_store' && chosen.has('model_store')) {
    return !entries.some((it) => it.key === 'model_store' && it.value === value)
  }
  return serverKeys[key].type.parse(value) !== undefined
}
