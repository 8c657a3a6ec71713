// The LMDB stores of a server that runs alone. One that it has no need of is never loaded or written.
import { existsSync } from 'node:fs'
import { access, constants, statfs } from 'node:fs/promises'
import { join } from 'node:path'
import { explain, messageOf, notSaved, ServeError } from '../../base/core/errors.js'
import { bundlePath } from '../../base/system/package.js'
import { type ProgramError, runProgram } from '../../base/system/programs.js'
import type { JobStore, LazyStore } from '../job-store.js'
import type { RecordStore } from '../record-store.js'

/** Rejects if the folder is another server's. */
type Lock = () => Promise<unknown>

export const storeKinds = {
  job: {
    contents: 'jobs',
    load: async () => (await import('./embedded-jobs.js')).EmbeddedJobs,
  },
  record: {
    contents: 'weights, ratings or deployments',
    load: async () => (await import('./embedded-records.js')).EmbeddedRecords,
  },
}

type Kind = keyof typeof storeKinds
type StoreOf<Key extends Kind> = InstanceType<Awaited<ReturnType<(typeof storeKinds)[Key]['load']>>>

export function embeddedJobStore(folder: string, lock: Lock): LazyStore<JobStore> {
  return lazyStore('job', folder, lock)
}

export function embeddedRecordStore(folder: string, lock: Lock): RecordStore {
  const { open, openIfPresent, close } = lazyStore('record', folder, lock)
  return {
    get: async (address) => (await openIfPresent())?.get(address),
    list: async (collection) => (await openIfPresent())?.list(collection) ?? [],
    transact: async (addresses, change) =>
      (await open()).transact(addresses, change).catch((error: unknown) => {
        throw error instanceof ServeError ? error : notSaved('Nothing changed', folder, error)
      }),
    close,
  }
}

function lazyStore<Key extends Kind>(
  kind: Key,
  folder: string,
  lock: Lock,
): LazyStore<StoreOf<Key>> {
  let store: Promise<StoreOf<Key>> | undefined
  const load = async () => {
    await lock()
    const [Store] = await Promise.all([storeKinds[kind].load(), check(kind, folder)])
    return new Store(folder) as StoreOf<Key>
  }
  const open = () => {
    store ??= load().catch((error: unknown) => {
      store = undefined
      const advice = 'Set state_dir to a folder that this server can write to, and that has room.'
      const detail = error instanceof ServeError ? explain(error) : `${messageOf(error)}. ${advice}`
      throw new ServeError('NOT_SAVED', `Cannot open the ${kind} store ${folder}`, detail)
    })
    return store
  }
  return {
    open,
    openIfPresent: async () => (store !== undefined || existsSync(folder) ? open() : undefined),
    close: async () => (await store?.catch(() => undefined))?.close(),
  }
}

/** LMDB maps its file into memory, so a damaged one or a full disk crashes whoever opens it first. */
async function check(kind: Kind, folder: string): Promise<void> {
  const existed = existsSync(join(folder, 'data.mdb'))
  if (existed) await access(join(folder, 'data.mdb'), constants.W_OK)
  let reported: unknown
  const args = [bundlePath('storage/embedded/check-entry.js'), kind, folder]
  await runProgram(process.execPath, args, { onMessage: (message) => (reported = message) }).catch(
    async ({ signal, code }: ProgramError) => {
      const cause = String(reported ?? `Opening it crashed (${signal ?? `exit code ${code}`})`)
      const disk = await statfs(folder).catch(() => undefined)
      if (disk?.bavail === 0) throw new Error('Its disk is full')
      if (!existed) throw new Error(cause)
      const fix = `Nothing in it was changed. If it is damaged, restore the folder from a backup, or move it away to start with no ${storeKinds[kind].contents}.`
      throw new ServeError('NOT_SAVED', cause, fix)
    },
  )
}
