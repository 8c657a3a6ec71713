import type { Command } from 'commander'
import { ServeError } from '../core/errors.js'
import { formatFinding } from '../doctor/finding.js'
import { loadConfig } from './config-flags.js'
import { addSourceFlags, extrasOf, type SourceFlags } from './source-flags.js'

const help = `
It exits with 1 if something would stop "ortserve serve" with the same arguments.

Examples:
  ortserve doctor model.onnx
  ortserve doctor --ts-config config.properties`

export function addDoctorCommand(program: Command): void {
  const command = program
    .command('doctor')
    .description('say what will become of each key and archive, and how to mend what does not work')
  addSourceFlags(command).addHelpText('after', help).action(doctor)
}

async function doctor(sources: string[], flags: SourceFlags): Promise<void> {
  const { examine } = await import('../doctor/examine.js')
  const failed = new Set<string>()
  for await (const finding of examine(() => loadConfig(flags, sources), extrasOf(sources, flags))) {
    process.stdout.write(`${formatFinding(finding)}\n`)
    if (finding.status === 'fail') failed.add(finding.topic)
  }
  if (failed.size > 0) {
    throw new ServeError(
      'INVALID_CONFIG',
      `The server would not start. See: ${[...failed].join(', ')}.`,
    )
  }
}
