import { realpath, stat } from 'node:fs/promises'
import { dirname, resolve } from 'node:path'
import type { BuildFailure, BuildOptions } from 'esbuild'
import { messageOf } from '../core/errors.js'

type Esbuild = typeof import('esbuild')

let users = 0

/** Runs `work` with esbuild. Its service process, which would otherwise stay for good, ends with the last use. */
export async function withEsbuild<Result>(
  use: (esbuild: Esbuild) => Promise<Result>,
): Promise<Result> {
  const esbuild = await import('esbuild')
  users += 1
  try {
    return await use(esbuild)
  } finally {
    users -= 1
    if (users === 0) await esbuild.stop()
  }
}

/** The options that make `file` a build's entry. */
export async function entryOptions(
  file: string,
): Promise<Pick<BuildOptions, 'entryPoints' | 'absWorkingDir' | 'preserveSymlinks'>> {
  const path = resolve(file)
  const lookUps = [stat(path), realpath(path).then((real) => stat(real))]
  const [own, real] = await Promise.all(lookUps.map((it) => it.catch(() => undefined)))
  // A link to /proc/PID/root, as KServe's oci:// storage makes, does not lead where its text says.
  const preserveSymlinks = own?.dev !== real?.dev || own?.ino !== real?.ino
  return { entryPoints: [path], absWorkingDir: dirname(path), preserveSymlinks }
}

/** The first error of a failed build, with its file and line. */
export function describeBuildFailure(error: unknown): string {
  const [first] = (error as Partial<BuildFailure>).errors ?? []
  if (!first?.location) return messageOf(error)
  return `${first.location.file}:${first.location.line}: ${first.text}.`
}
