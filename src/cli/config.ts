import type { Command } from 'commander'
import { addConfigFlags, type ConfigFlags, loadConfig } from './config-flags.js'

export function addConfigCommand(program: Command): void {
  const command = program
    .command('config')
    .description('print each setting that "serve" would use, and where it comes from')
  addConfigFlags(command)
    .addHelpText('after', '\nExample:\n  ortserve config --ts-config config.properties')
    .action(printConfig)
}

async function printConfig(flags: ConfigFlags): Promise<void> {
  const { entries, notes } = await loadConfig(flags)
  const rows = entries
    .toSorted((one, other) => one.key.localeCompare(other.key))
    .map(({ key, value, origin }) => `${`${key}=${value}`.padEnd(50)} # ${origin}`)
  const remarks = notes.map(
    ({ level, message }) => `# ${level === 'warn' ? 'Warning' : 'Note'}: ${message}`,
  )
  process.stdout.write(`${[...rows, ...remarks].join('\n')}\n`)
}
