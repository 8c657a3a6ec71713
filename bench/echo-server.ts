// The baseline for a tiny model: fastify parses the JSON and sends it back, with no log or metrics.
import Fastify from 'fastify'

const server = Fastify()
server.post('/predictions/:model', (request, reply) => {
  reply.send(request.body)
})
const inference = await server.listen({ host: '127.0.0.1', port: Number(process.argv[2] ?? 0) })
console.log(JSON.stringify({ inference, msg: 'Ready.' }))
