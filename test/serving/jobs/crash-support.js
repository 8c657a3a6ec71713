// A handler that hangs, or kills its process, when a request asks for it.
import { asJob, handlerTools, notes } from '../../support/workflows.js'

export const handler = `${handlerTools}
  export default { async handle(requests) {
    const bodies = requests.map(({ body }) => String(body))
    const tries = note(bodies.join())
    await gate(bodies.includes('hang') ? 'never' : 'go')
    if (bodies.includes('poison') || (bodies.includes('unlucky') && tries === 1)) process.kill(process.pid, 'SIGKILL')
    return bodies
  } }`
export const submit = async (server, body) => (await server.predict('m', body, asJob)).body.id
export const count = (server, line) => notes(server).filter((it) => it === line).length
