// Tries each action as each caller, with the official client over STARTTLS, and prints those that
// are allowed. Arguments: PORT AUTHORITY, and then CALLER USER PASSWORD for each caller.

import com.basho.riak.client.api.RiakClient;
import com.basho.riak.client.api.RiakCommand;
import com.basho.riak.client.api.commands.buckets.StoreBucketProperties;
import com.basho.riak.client.api.commands.datatypes.CounterUpdate;
import com.basho.riak.client.api.commands.datatypes.UpdateCounter;
import com.basho.riak.client.api.commands.indexes.BinIndexQuery;
import com.basho.riak.client.api.commands.kv.DeleteValue;
import com.basho.riak.client.api.commands.kv.FetchValue;
import com.basho.riak.client.api.commands.kv.ListKeys;
import com.basho.riak.client.api.commands.kv.StoreValue;
import com.basho.riak.client.api.commands.mapreduce.BucketKeyMapReduce;
import com.basho.riak.client.core.RiakCluster;
import com.basho.riak.client.core.RiakNode;
import com.basho.riak.client.core.query.Location;
import com.basho.riak.client.core.query.Namespace;
import com.basho.riak.client.core.query.functions.Function;
import java.io.FileInputStream;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.concurrent.ExecutionException;

public class RiakAccess {
    static Map<String, RiakCommand<?, ?>> actions() {
        var bucket = new Namespace("b");
        var kept = new Location(bucket, "k");
        var passing = new Location(bucket, "k3");
        var counter = new Location(new Namespace("counters", "b"), "k");
        var value = Function.newErlangFunction("riak_kv_mapreduce", "map_object_value");
        var actions = new LinkedHashMap<String, RiakCommand<?, ?>>();
        actions.put("get", new FetchValue.Builder(kept).build());
        actions.put("scan", new ListKeys.Builder(bucket).build());
        actions.put("index", new BinIndexQuery.Builder(bucket, "name", "a", "z").build());
        actions.put("batch get",
                new BucketKeyMapReduce.Builder().withLocation(kept).withMapPhase(value, true).build());
        actions.put("put", new StoreValue.Builder("v").withLocation(passing).build());
        actions.put("delete", new DeleteValue.Builder(passing).build());
        actions.put("edit", new UpdateCounter.Builder(counter, new CounterUpdate(1)).build());
        actions.put("define", new StoreBucketProperties.Builder(bucket).withAllowMulti(false).build());
        return actions;
    }

    public static void main(String[] arguments) throws Exception {
        var trusted = KeyStore.getInstance(KeyStore.getDefaultType());
        trusted.load(null);
        try (var pem = new FileInputStream(arguments[1])) {
            trusted.setCertificateEntry("authority", CertificateFactory.getInstance("X.509").generateCertificate(pem));
        }
        for (int at = 2; at < arguments.length; at += 3) {
            var node = new RiakNode.Builder().withRemoteAddress("127.0.0.1")
                    .withRemotePort(Integer.parseInt(arguments[0])).withMinConnections(0);
            if (!arguments[at + 1].isEmpty())
                node.withAuth(arguments[at + 1], arguments[at + 2], trusted);
            var cluster = new RiakCluster.Builder(node.build()).withExecutionAttempts(1).build();
            cluster.start();
            var client = new RiakClient(cluster);
            for (var action : actions().entrySet()) {
                try {
                    client.execute(action.getValue());
                    System.out.println("allowed " + arguments[at] + ": " + action.getKey());
                } catch (ExecutionException refusal) {
                    System.out.println("refused " + arguments[at] + ": " + refusal.getMessage());
                }
            }
        }
        System.exit(0); // The client's own shutdown takes seconds.
    }
}
