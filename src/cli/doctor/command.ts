// `ortserve doctor`: checks the machine, the config and the archives without serving.
import type { Command } from 'commander'
import { ServeError, systemCodeOf } from '../../base/core/errors.js'
import { addSourceFlags, extrasOf, loadConfig, type SourceFlags } from '../config-flags.js'
import { formatFinding } from './finding.js'

const help = `
It exits with 1 if something would stop "ortserve serve" with the same arguments.

Examples:
  ortserve doctor model.onnx
  ortserve doctor --ts-config config.properties`

export function addDoctorCommand(program: Command): void {
  const command = program
    .command('doctor')
    .description('check the machine, the config and each archive, and say how to fix problems')
  addSourceFlags(command).addHelpText('after', help).action(doctor)
}

async function doctor(sources: string[], flags: SourceFlags): Promise<void> {
  const { runChecks } = await import('./checks.js')
  const extras = extrasOf(sources, flags)
  // The reader may leave early, as `head` does.
  process.stdout.on('error', (error) => {
    if (systemCodeOf(error) !== 'EPIPE') throw error
  })
  const failed = new Set<string>()
  for await (const finding of runChecks(loadConfig(flags, sources), extras)) {
    process.stdout.write(`${formatFinding(finding)}\n`)
    if (finding.status === 'fail') failed.add(finding.topic)
  }
  const message = `The server would not start. See: ${[...failed].join(', ')}.`
  if (failed.size > 0) throw new ServeError('INVALID_CONFIG', message)
}
