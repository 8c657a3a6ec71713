import { fork } from 'node:child_process'
import { once } from 'node:events'
import { existsSync } from 'node:fs'
import { access, constants, statfs } from 'node:fs/promises'
import { join } from 'node:path'
import { explain, messageOf, ServeError } from '../core/errors.js'
import type { JobStore } from './job-store.js'

/** Opens the store on first use, so that a server with no jobs never loads or writes it. */
export interface StoreAccess {
  open(): Promise<JobStore>
  /** Undefined if there has never been a job. */
  openIfPresent(): Promise<JobStore | undefined>
  close(): Promise<void>
}

/** `claim` rejects if the folder is another server's. */
export function accessEmbeddedStore(folder: string, claim: () => Promise<unknown>): StoreAccess {
  let store: Promise<JobStore> | undefined
  const load = async (): Promise<JobStore> => {
    await claim()
    const [{ EmbeddedStore }] = await Promise.all([import('./embedded-store.js'), tryOut(folder)])
    return new EmbeddedStore(folder)
  }
  const open = (): Promise<JobStore> => {
    store ??= load().catch((error: unknown) => {
      store = undefined
      const advice = 'Set state_dir to a folder that this server can write to, and that has room.'
      const detail = error instanceof ServeError ? explain(error) : `${messageOf(error)}. ${advice}`
      throw new ServeError('NOT_SAVED', `Cannot open the job store ${folder}`, detail)
    })
    return store
  }
  return {
    open,
    openIfPresent: async () => (store !== undefined || existsSync(folder) ? open() : undefined),
    close: async () => (await store?.catch(() => undefined))?.close(),
  }
}

/** LMDB maps its files into memory, so a damaged one or a full disk crashes whoever opens them. */
async function tryOut(folder: string): Promise<void> {
  const wasThere = existsSync(join(folder, 'data.mdb'))
  if (wasThere) await access(join(folder, 'data.mdb'), constants.W_OK)
  const child = fork(new URL('./trial-entry.js', import.meta.url), [folder], {
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
    execArgv: [],
  })
  let problem: string | undefined
  child.on('message', (said) => {
    problem = String(said)
  })
  const [code, signal] = await once(child, 'close')
  if (code === 0) return
  const cause = problem ?? `Opening it crashed (${signal ?? `exit code ${code}`})`
  const disk = await statfs(folder).catch(() => undefined)
  if (disk?.bavail === 0) throw new Error('Its disk is full')
  if (!wasThere) throw new Error(cause)
  throw new ServeError(
    'NOT_SAVED',
    cause,
    'Nothing in it was changed. If it is damaged, restore the folder from a backup, or move it away to start with no jobs.',
  )
}
