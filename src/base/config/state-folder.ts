// A relative state_dir is in the folder where a config file first started. A link leads later starts there.
import { createHash } from 'node:crypto'
import { existsSync } from 'node:fs'
import { mkdir, readFile, realpath, writeFile } from 'node:fs/promises'
import { homedir } from 'node:os'
import { basename, dirname, isAbsolute, join, resolve } from 'node:path'
import { absolutePlace } from '../formats/paths.js'
import type { Note } from './model-config.js'
import type { ServerValues } from './server-keys.js'

interface StateFolder {
  /** Where a link led, if that is not the working folder's. */
  readonly linked?: string
  /** Where one is still to be written: the first of these that can be. */
  readonly links: readonly string[]
}

export function holdsState(folder: string): boolean {
  return ['snapshot.json', 'jobs', 'ledger'].some((name) => existsSync(join(folder, name)))
}

export async function findStateFolder(
  file: string | undefined,
  { state_dir, model_store, job_store }: ServerValues,
  env: NodeJS.ProcessEnv,
  notes: Note[],
): Promise<StateFolder> {
  // Replicas have their state in the database, and several may run from one file.
  if (file === undefined || isAbsolute(state_dir) || job_store !== undefined) return { links: [] }
  const folder = await realpath(dirname(file))
  // A descriptor such as /dev/stdin names no lasting file, and Node's mkdir never returns in /proc.
  if (/^\/(proc\/|dev(\/fd)?$)/.test(folder)) return { links: [] }
  const identity = [folder, basename(file), state_dir, model_store && absolutePlace(model_store)]
  const name = createHash('sha256').update(JSON.stringify(identity)).digest('hex').slice(0, 16)
  const home = env.XDG_STATE_HOME || join(homedir(), '.local/state')
  const links = [join(folder, '.ortserve'), join(home, 'ortserve')].map((it) =>
    join(it, 'links', name),
  )
  const targets = await Promise.all(links.map((link) => readFile(link, 'utf8').catch(() => '')))
  const linked = targets.find((it) => existsSync(it))
  if (linked === undefined) return { links }
  if (linked === resolve(state_dir)) return { links: [] }
  if (!holdsState(state_dir)) return { linked, links: [] }
  const message = `This config has state both here and in ${linked}. It uses ${resolve(state_dir)}; set state_dir to choose.`
  notes.push({ level: 'warn', message })
  return { links: [] }
}

/** Resolves with false if none of the links can be written. */
export async function linkStateFolder(
  links: readonly string[],
  stateDir: string,
): Promise<boolean> {
  for (const link of links) {
    try {
      await mkdir(dirname(link), { recursive: true })
      await writeFile(link, resolve(stateDir))
      return true
    } catch {}
  }
  return links.length === 0
}
