import { readFile } from 'node:fs/promises'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { messageOf, ServeError, systemCodeOf } from '../../../base/core/errors.js'
import { isHttpUrl } from '../../../base/formats/paths.js'
import type { SourceSettings } from '../sources.js'

interface HubToken {
  readonly value: string
  /** The variable or the file, for messages. */
  readonly source: string
}

export interface HubEnvironment {
  /** With no slash at its end. */
  readonly endpoint: string
  readonly token: HubToken | undefined
  readonly isOffline: boolean
  readonly stallMs: number | undefined
  /** How long to wait for a revision's commit before serving the cached one. */
  readonly revisionWaitMs: number
}

export async function readHubEnvironment(settings: SourceSettings): Promise<HubEnvironment> {
  const { env } = settings
  const endpoint = (env.HF_ENDPOINT?.trim() || 'https://huggingface.co').replace(/\/+$/, '')
  if (!isHttpUrl(endpoint)) {
    throw new ServeError('INVALID_CONFIG', 'HF_ENDPOINT must be an http:// or https:// URL')
  }
  const token = isTrue(env.HF_HUB_DISABLE_IMPLICIT_TOKEN) ? undefined : await findToken(settings)
  if (token && /[^!-~]/.test(token.value)) {
    const fix = 'It has a space, a line break or a character that is not ASCII. Copy it again.'
    throw new ServeError('INVALID_CONFIG', `${token.source} is not a token`, fix)
  }
  return {
    endpoint,
    token,
    isOffline: isTrue(env.HF_HUB_OFFLINE || env.TRANSFORMERS_OFFLINE),
    stallMs: millisecondsOf(env.HF_HUB_DOWNLOAD_TIMEOUT),
    revisionWaitMs: millisecondsOf(env.HF_HUB_ETAG_TIMEOUT) ?? 5000,
  }
}

async function findToken({ env, logger }: SourceSettings): Promise<HubToken | undefined> {
  for (const source of ['HF_TOKEN', 'HUGGING_FACE_HUB_TOKEN']) {
    const value = env[source]?.trim()
    if (value) return { value, source }
  }
  const home = env.HF_HOME || join(userCacheFolder(env), 'huggingface')
  const source = expandPath(env.HF_TOKEN_PATH || join(home, 'token'), env)
  const text = await readFile(source, 'utf8').catch((error: unknown) => {
    // A public model needs none, and a container's user may not be able to enter its HOME.
    if (!['ENOENT', 'ENOTDIR'].includes(systemCodeOf(error) ?? '')) {
      logger.warn(`The hub is asked with no token. ${messageOf(error)}`)
    }
    return ''
  })
  return text.trim() ? { value: text.trim(), source } : undefined
}

export function userCacheFolder(env: NodeJS.ProcessEnv): string {
  return expandPath(env.XDG_CACHE_HOME || join('~', '.cache'), env)
}

/** A Dockerfile or a pod's spec passes `~` and `$NAME` on as they are written. */
export function expandPath(path: string, env: NodeJS.ProcessEnv): string {
  return path
    .replace(/^~(?=[/\\]|$)/, () => env.HOME || homedir())
    .replace(/\$(\w+)|\$\{(\w+)\}/g, (whole, bare, braced) => env[bare ?? braced] ?? whole)
}

function isTrue(value: string | undefined): boolean {
  return /^(1|true|yes|on)$/i.test(value?.trim() ?? '')
}

function millisecondsOf(seconds: string | undefined): number | undefined {
  const ms = Math.ceil(Number(seconds) * 1000)
  return ms > 0 ? Math.min(ms, Number.MAX_SAFE_INTEGER) : undefined
}
