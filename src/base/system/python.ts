// Tells when a Python interpreter is of no use.
import { constants } from 'node:os'

/** main.py exits with this under a version that it cannot run on. */
const tooOldExitCode = 78

/** Shells and version managers exit with this for a program that they cannot find. */
const notFoundExitCode = 127

/** What is wrong with the interpreter, if it ended with this code before it had said anything. */
export function explainUnusable(
  interpreter: string,
  code: number | string | null | undefined,
): string | undefined {
  const advice = 'Install Python 3.8 or later, or name one with python=PATH in config.properties.'
  if (code === tooOldExitCode) return `${interpreter} is too old. ${advice}`
  const { ENOENT, EACCES } = constants.errno
  const cannotStart = [notFoundExitCode, 'ENOENT', 'EACCES', -ENOENT, -EACCES].includes(code ?? 0)
  return cannotStart ? `Cannot run the Python interpreter ${interpreter}. ${advice}` : undefined
}
