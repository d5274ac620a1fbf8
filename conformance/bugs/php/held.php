<?php

// Exits while it holds each kind of lock that the PHP libraries have. conformance/python/watch.py then checks
// that leasehold's ways of listing held locks agree about them.

declare(strict_types=1);

use malkusch\lock\mutex\PredisMutex;
use Predis\Client;
use Symfony\Component\Lock\LockFactory;
use Symfony\Component\Lock\Store\RedisStore;

require 'Malkusch/Lock/autoload.php';
require 'Predis/autoload.php';
require 'Symfony/Component/Lock/autoload.php';

$client = new Client(getenv('REDIS_URL'));
$locks = new LockFactory(new RedisStore($client));
$locks->createLock('invoice-pdf', 600, autoRelease: false)->acquire(true);
foreach (range(1, 2) as $reader) {
    $locks->createLock('prices', 600, autoRelease: false)->acquireRead(true);
}
(new PredisMutex([$client], 'export', 600))->synchronized(fn () => exit(0));
