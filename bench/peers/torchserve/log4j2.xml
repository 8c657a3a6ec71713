<?xml version="1.0" encoding="UTF-8"?>
<!-- No access log, and none of the lines that each request would add to the other logs. -->
<Configuration>
  <Appenders>
    <Console name="console"><PatternLayout pattern="%d %p %c %m%n"/></Console>
  </Appenders>
  <Loggers>
    <Root level="warn"><AppenderRef ref="console"/></Root>
  </Loggers>
</Configuration>
