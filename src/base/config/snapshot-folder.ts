import { readdir, readFile } from 'node:fs/promises'
import { join } from 'node:path'

/** The first line of a snapshot that we wrote. TorchServe copies keys into its own, but no comment. */
export const ownMark = '#Written by ortserve'

export function snapshotFolderOf(env: NodeJS.ProcessEnv): string {
  return join(env.LOG_LOCATION || 'logs', 'config')
}

/** The names of the snapshots, newest first. Each starts with its local time, to the millisecond. */
export async function listSnapshots(folder: string): Promise<string[]> {
  const names = await readdir(folder).catch(() => [])
  return names
    .filter((name) => /^\d{17}-.*\.cfg$/.test(name))
    .sort()
    .reverse()
}

export async function isOwnSnapshot(path: string): Promise<boolean> {
  return (await readFile(path, 'latin1').catch(() => '')).startsWith(ownMark)
}
