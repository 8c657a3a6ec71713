import { constants } from 'node:os'
import type { PythonHandler } from '../../base/core/python.js'
import { pythonPath } from '../../base/system/package.js'
import { type ProgramError, runProgram } from '../../base/system/programs.js'
import { tooOldExitCode } from '../../runtime/wire/python.js'

export const pythonEntryFile = pythonPath('main.py')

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

export interface PythonReport {
  readonly executable: string
  readonly version: string
  /** The versions of those that are installed. */
  readonly packages: { readonly torchserve?: string; readonly torch?: string }
  /** In the order asked. */
  readonly handlers: readonly {
    /** As pip knows them. Imports within a function or a condition are not seen. */
    readonly missingPackages: readonly string[]
    readonly problems: readonly string[]
  }[]
}

const limitMs = 60_000

/** Asks the interpreter what it lacks, with no handler run. Rejects if the interpreter is of no use. */
export async function checkPython(
  interpreter: string,
  handlers: readonly PythonHandler[],
): Promise<PythonReport> {
  const options = { input: JSON.stringify(handlers), timeoutMs: limitMs }
  const output = await runProgram(interpreter, [pythonEntryFile, 'check'], options).catch(
    (error: ProgramError) => {
      const cause = error.lastLines() || error.message
      throw new Error(explainUnusable(interpreter, error.code) ?? `${interpreter} failed: ${cause}`)
    },
  )
  // A site's start-up file may have printed something first.
  return JSON.parse(output.slice(output.lastIndexOf('\n') + 1))
}
