import type { BuildFailure } from 'esbuild'
import { messageOf } from '../core/errors.js'

type Esbuild = typeof import('esbuild')

let users = 0

/** Lends esbuild. Its service process, which would otherwise stay for good, ends with the last use. */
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

/** The first error of a failed build, with its file and line. */
export function describeBuildFailure(error: unknown): string {
  const [first] = (error as Partial<BuildFailure>).errors ?? []
  if (!first?.location) return messageOf(error)
  return `${first.location.file}:${first.location.line}: ${first.text}.`
}
