import type { PythonHandler } from '../../base/core/python.js'
import { pythonPath } from '../../base/system/package.js'
import { type ProgramError, runProgram } from '../../base/system/programs.js'
import { explainUnusable } from '../../base/system/python.js'

export const pythonEntryFile = pythonPath('main.py')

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
